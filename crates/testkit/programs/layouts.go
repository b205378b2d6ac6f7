// Each function's comment lists the data that it touches.
package main

type town struct {
	name       string
	population int64
	region     *region
}

type region struct {
	code int64
	rate int64
}

// main.use_slice: main.town::population main.town::region main.region::rate
//
//go:noinline
func use_slice(towns []*town) (sum int64) {
	for _, one := range towns {
		sum += one.population * one.region.rate
	}
	return sum
}

func main() { use_slice(nil) }
