// Checks the answers to modular exponentiation puzzles set by a rate limiter.
// Build: go build -o delay_puzzles delay_puzzles.go
package main

import (
	"fmt"
	"math/big"
	"math/rand"
)

const (
	bits    = 2048
	puzzles = 620
)

type puzzle struct {
	base, exponent, modulus big.Int
}

type issuer struct {
	rng   *rand.Rand
	limit *big.Int
}

func (s issuer) next(p *puzzle) {
	p.modulus.Rand(s.rng, s.limit)
	p.modulus.SetBit(&p.modulus, 0, 1)
	p.modulus.SetBit(&p.modulus, bits-1, 1)
	p.base.Rand(s.rng, &p.modulus)
	p.exponent.Rand(s.rng, s.limit)
}

func (p *puzzle) solve(answer *big.Int) {
	answer.Exp(&p.base, &p.exponent, &p.modulus)
}

func main() {
	s := issuer{rand.New(rand.NewSource(11)), new(big.Int).Lsh(big.NewInt(1), bits)}
	var p puzzle
	var answer big.Int
	var sum big.Word
	for n := 0; n < puzzles; n++ {
		s.next(&p)
		p.solve(&answer)
		for _, word := range answer.Bits() {
			sum = sum*31 + word
		}
	}
	fmt.Printf("%016x\n", sum)
}
