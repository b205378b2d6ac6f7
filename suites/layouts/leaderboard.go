// Finds opponents of similar score on a leaderboard kept as a skip list.
package main

import (
	"fmt"
	"math/rand"
	"os"
)

const (
	players  = 1200000
	searches = 400000
	maxLevel = 11
)

type Player struct {
	Name    [32]byte
	Region  int
	Matches int
}

type Entry struct {
	score  int64
	player *Player
	next   []*Entry
}

func newEntry(score int64, player *Player, height int) *Entry {
	return &Entry{score: score, player: player, next: make([]*Entry, height)}
}

// loadBoard links players who arrive in score order, and returns the head.
func loadBoard(rng *rand.Rand) *Entry {
	head := newEntry(-1, nil, maxLevel)
	var tails [maxLevel]*Entry
	for level := range tails {
		tails[level] = head
	}
	for i := int64(0); i < players; i++ {
		height := 1
		for height < maxLevel && rng.Intn(4) == 0 {
			height++
		}
		e := newEntry(i*10+rng.Int63n(10), &Player{Region: rng.Intn(3)}, height)
		for level := 0; level < height; level++ {
			tails[level].next[level] = e
			tails[level] = e
		}
	}
	return head
}

func seek(head *Entry, score int64) *Entry {
	e := head
	for level := maxLevel - 1; level >= 0; level-- {
		for e.next[level] != nil && e.next[level].score < score {
			e = e.next[level]
		}
	}
	return e.next[0]
}

func findOpponent(head *Entry, score int64, region int) *Player {
	for e := seek(head, score); e != nil && e.score < score+60; e = e.next[0] {
		if e.player.Region == region {
			return e.player
		}
	}
	return nil
}

func main() {
	rng := rand.New(rand.NewSource(12))
	head := loadBoard(rng)
	fmt.Fprintln(os.Stderr, players, "players")

	matched := 0
	for i := 0; i < searches; i++ {
		if p := findOpponent(head, rng.Int63n(players*10), i%3); p != nil {
			p.Matches++
			matched++
		}
	}
	fmt.Println("matched", matched, "of", searches)
}
