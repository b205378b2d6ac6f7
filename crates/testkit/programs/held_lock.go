// One function holds a mutex across a sleep, and the others hold it briefly.
package main

import (
	"sync"
	"time"
)

var prices sync.Mutex
var quotes int

func reload() {
	prices.Lock()
	defer prices.Unlock()
	time.Sleep(30 * time.Millisecond)
}

func quote() {
	for {
		prices.Lock()
		quotes++
		prices.Unlock()
		time.Sleep(200 * time.Microsecond)
	}
}

func main() {
	for start := time.Now(); time.Since(start) < 150*time.Millisecond; {
	}
	for i := 0; i < 3; i++ {
		go quote()
	}
	for i := 0; i < 50; i++ {
		reload()
		time.Sleep(time.Millisecond)
	}
}
