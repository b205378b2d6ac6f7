// main -> outer -> leaf, with an inlined helper in leaf.
package main

var sink uint64

func helper(state uint64) uint64 {
	return ((state^state>>29)*6364136223846793005 + 1) % 1000000007
}

//go:noinline
func leaf() {
	state := sink
	for step := 0; step < 100000000; step++ {
		state = helper(state)
	}
	sink = state
}

//go:noinline
func outer() { leaf() }

func main() { outer() }
