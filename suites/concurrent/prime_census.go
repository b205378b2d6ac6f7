// Counts the primes in consecutive ranges and reports progress as it goes.
package main

import (
	"fmt"
	"sync"
	"time"
)

const (
	limit = 18000000
	span  = 50000
)

type tally struct {
	mu             sync.Mutex
	primes, ranges int
}

func (t *tally) add(primes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.primes += primes
	t.ranges++
}

func (t *tally) String() string {
	t.mu.Lock()
	primes, ranges := t.primes, t.ranges
	t.mu.Unlock()
	return fmt.Sprintf("%d primes in %d ranges", primes, ranges)
}

func isPrime(n uint32) bool {
	if n < 2 || n%2 == 0 {
		return n == 2
	}
	for d := uint32(3); d*d <= n; d += 2 {
		if n%d == 0 {
			return false
		}
	}
	return true
}

func countRanges(starts <-chan uint32, t *tally) {
	for start := range starts {
		primes := 0
		for n := start; n < start+span; n++ {
			if isPrime(n) {
				primes++
			}
		}
		t.add(primes)
	}
}

func main() {
	starts := make(chan uint32, limit/span)
	for start := uint32(0); start < limit; start += span {
		starts <- start
	}
	close(starts)
	t := &tally{}
	go func() {
		for range time.Tick(400 * time.Millisecond) {
			fmt.Println(t)
		}
	}()
	var workers sync.WaitGroup
	for i := 0; i < 2; i++ {
		workers.Add(1)
		go func() {
			defer workers.Done()
			countRanges(starts, t)
		}()
	}
	workers.Wait()
	fmt.Println(t)
}
