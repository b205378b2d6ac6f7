// Tracks warehouse stock as pickers work and saves it to disk at intervals.
package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync"
	"time"
)

type warehouse struct {
	mu    sync.RWMutex
	stock map[string]int
}

func sku(n int) string { return fmt.Sprintf("SKU-%06d", n%30000) }

func (w *warehouse) quantity(item string) int {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.stock[item]
}

func (w *warehouse) adjust(item string, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stock[item] += change
}

func writeArchive(path string, stock map[string]int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	archive := gzip.NewWriter(file)
	if err := json.NewEncoder(archive).Encode(stock); err != nil {
		return err
	}
	return archive.Close()
}

func (w *warehouse) saveSnapshot(path string) error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return writeArchive(path, w.stock)
}

func pickOrders(w *warehouse, picker int) {
	for i := 0; i < 140; i++ {
		time.Sleep(time.Millisecond)
		if item := sku(picker*7919 + i*31); w.quantity(item) > 0 {
			w.adjust(item, -1)
		}
	}
}

func main() {
	dir, err := os.MkdirTemp("", "stock")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	w := &warehouse{stock: map[string]int{}}
	for i := 0; i < 30000; i++ {
		w.stock[sku(i)] = 10 + i*i%491
	}
	var pickers sync.WaitGroup
	for i := 0; i < 4; i++ {
		pickers.Add(1)
		go func(picker int) {
			defer pickers.Done()
			pickOrders(w, picker)
		}(i)
	}
	done := make(chan struct{})
	go func() {
		pickers.Wait()
		close(done)
	}()
	for {
		select {
		case <-done:
			fmt.Println("first item:", w.quantity(sku(0)))
			return
		case <-time.After(5 * time.Millisecond):
			if err := w.saveSnapshot(dir + "/stock.json.gz"); err != nil {
				log.Print(err)
			}
		}
	}
}
