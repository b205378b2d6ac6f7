// Reserves stock for a stream of order lines and reorders what runs low.
package main

import (
	"fmt"
	"math/rand"
	"os"
)

const (
	products = 1500000
	lines    = 3500000
)

type Stock struct {
	OnHand   int32
	Reserved int32
}

type Product struct {
	SKU          uint64
	PriceCents   int64
	Description  [56]byte
	Stock        Stock
	ReorderLevel int32
}

type Warehouse struct {
	bySKU    map[uint64]*Product
	reorders int
}

func newWarehouse(size int) *Warehouse {
	return &Warehouse{bySKU: make(map[uint64]*Product, size)}
}

func (w *Warehouse) add(sku uint64, price int64, onHand int32) {
	w.bySKU[sku] = &Product{SKU: sku, PriceCents: price, Stock: Stock{OnHand: onHand}, ReorderLevel: 5}
}

func (p *Product) available() int32 {
	return p.Stock.OnHand - p.Stock.Reserved
}

func (w *Warehouse) reserve(sku uint64, quantity int32) int64 {
	p, ok := w.bySKU[sku]
	if !ok || p.available() < quantity {
		return 0
	}
	p.Stock.Reserved += quantity
	if p.available() < p.ReorderLevel {
		p.Stock.OnHand += 40
		w.reorders++
	}
	return p.PriceCents * int64(quantity)
}

func main() {
	rng := rand.New(rand.NewSource(6))
	w := newWarehouse(products)
	for sku := uint64(0); sku < products; sku++ {
		w.add(sku, 99+rng.Int63n(9000), 5+rng.Int31n(30))
	}
	fmt.Fprintln(os.Stderr, len(w.bySKU), "products")

	var revenue int64
	for i := 0; i < lines; i++ {
		revenue += w.reserve(uint64(rng.Int63n(products)), 1+rng.Int31n(6))
	}
	fmt.Println("revenue", revenue, "reorders", w.reorders)
}
