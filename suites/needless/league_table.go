// Plays seasons of an online chess ladder and reports the leaders after each season.
// Build: go build -o league_table league_table.go
package main

import (
	"fmt"
	"math/rand"
	"sort"
)

const (
	players        = 500
	seasons        = 34
	gamesPerSeason = 2000
)

type ladder struct {
	rating    []int
	standings []int
}

func (l *ladder) rank() {
	for i := range l.standings {
		l.standings[i] = i
	}
	sort.Slice(l.standings, func(i, j int) bool {
		a, b := l.standings[i], l.standings[j]
		if l.rating[a] != l.rating[b] {
			return l.rating[a] > l.rating[b]
		}
		return a < b
	})
}

func (l *ladder) record(winner, loser int) {
	stake := 16 + (l.rating[loser]-l.rating[winner])/25
	l.rating[winner] += stake
	l.rating[loser] -= stake
	l.rank()
}

func main() {
	rng := rand.New(rand.NewSource(8))
	l := &ladder{rating: make([]int, players), standings: make([]int, players)}
	for i := range l.rating {
		l.rating[i] = 1200 + rng.Intn(600)
	}
	var sum uint32
	for season := 0; season < seasons; season++ {
		for game := 0; game < gamesPerSeason; game++ {
			winner := rng.Intn(players)
			l.record(winner, (winner+1+rng.Intn(players-1))%players)
		}
		for _, p := range l.standings[:10] {
			sum = sum*31 + uint32(p*l.rating[p])
		}
	}
	fmt.Printf("%08x\n", sum)
}
