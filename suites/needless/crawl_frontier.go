// Crawls a synthetic web site breadth first and sums the depth of its pages.
// Build: go build -o crawl_frontier crawl_frontier.go
package main

import "fmt"

const (
	sitePages = 50000
	outLinks  = 4
)

type pageID uint32

type visit struct {
	page  pageID
	depth int
}

type crawler struct {
	known    []pageID
	frontier []visit
}

func link(from pageID, n int) pageID {
	h := (uint32(from)*outLinks + uint32(n) + 1) * 2654435761
	h ^= h >> 15
	return pageID(h * 2246822519 % sitePages)
}

func (c *crawler) isKnown(page pageID) bool {
	for _, p := range c.known {
		if p == page {
			return true
		}
	}
	return false
}

func (c *crawler) discover(page pageID, depth int) {
	if c.isKnown(page) {
		return
	}
	c.known = append(c.known, page)
	c.frontier = append(c.frontier, visit{page, depth})
}

func main() {
	var c crawler
	c.discover(0, 0)
	depths := 0
	for next := 0; next < len(c.frontier); next++ {
		v := c.frontier[next]
		depths += v.depth
		for n := 0; n < outLinks; n++ {
			c.discover(link(v.page, n), v.depth+1)
		}
	}
	fmt.Println(len(c.frontier), depths)
}
