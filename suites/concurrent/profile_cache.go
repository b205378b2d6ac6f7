// Serves user profiles from an in-memory cache in front of a directory service.
package main

import (
	"fmt"
	"math/rand"
	"sync"
	"time"
)

type cache struct {
	mu       sync.Mutex
	profiles map[int]string
}

func queryDirectory(id int) string {
	time.Sleep(6 * time.Millisecond)
	return fmt.Sprintf("user-%d@example.org", id)
}

func (c *cache) lookup(id int) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	profile, ok := c.profiles[id]
	return profile, ok
}

func (c *cache) load(id int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.profiles[id]; !ok {
		c.profiles[id] = queryDirectory(id)
	}
	return c.profiles[id]
}

func (c *cache) size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.profiles)
}

func serveClient(c *cache, seed int64) (sent int) {
	rng := rand.New(rand.NewSource(seed))
	for i := 0; i < 150; i++ {
		id := rng.Intn(330)
		profile, ok := c.lookup(id)
		if !ok {
			profile = c.load(id)
		}
		sent += len(profile)
	}
	return sent
}

func main() {
	c := &cache{profiles: map[int]string{}}
	go func() {
		for range time.Tick(500 * time.Millisecond) {
			fmt.Println("cached:", c.size())
		}
	}()
	results := make(chan int)
	for i := int64(0); i < 6; i++ {
		go func(seed int64) { results <- serveClient(c, seed) }(i)
	}
	total := 0
	for i := 0; i < 6; i++ {
		total += <-results
	}
	fmt.Println("bytes sent:", total)
}
