// Renders elevation tiles for a map server and derives an ETag for each.
// Build: go build -o map_etags map_etags.go
package main

import (
	"fmt"
	"hash"
	"hash/crc32"
)

const (
	side  = 128
	tiles = 15000
)

type tile struct {
	column, row int
	heights     []byte
}

func (t *tile) render() {
	for y := 0; y < side; y++ {
		line := t.heights[y*side : (y+1)*side]
		north := t.row*side + y
		for x := range line {
			line[x] = byte((t.column*side + x) * north >> 6)
		}
	}
}

func etag(h hash.Hash32, t *tile) uint32 {
	h.Reset()
	h.Write([]byte{byte(t.column), byte(t.row)})
	for i := range t.heights {
		h.Write(t.heights[i : i+1])
	}
	return h.Sum32()
}

func main() {
	h := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	t := &tile{heights: make([]byte, side*side)}
	var sum uint32
	for n := 0; n < tiles; n++ {
		t.column, t.row = n%200, n/200
		t.render()
		sum = sum*31 + etag(h, t)
	}
	fmt.Printf("%08x\n", sum)
}
