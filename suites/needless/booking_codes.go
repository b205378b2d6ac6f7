// Validates airline booking references and counts the good ones by carrier.
// Build: go build -o booking_codes booking_codes.go
package main

import (
	"fmt"
	"regexp"
	"strconv"
)

const bookings = 260000

var carriers = []string{"BA", "LH", "AF", "KL", "UA", "q7"}

type booking struct {
	carrier   int
	reference string
}

func issue(n int) booking {
	h := uint32(n) * 2654435761
	carrier := int(h>>8) % len(carriers)
	flight := strconv.Itoa(int(h>>20) + 50)
	seat := strconv.Itoa(1+int(h>>4)%40) + string(rune('A'+h%7))
	return booking{carrier, carriers[carrier] + flight + "/" + seat}
}

func (b booking) valid() bool {
	ok, err := regexp.MatchString(`^[A-Z]{2}[0-9]{3,4}/[1-9][0-9]?[A-F]$`, b.reference)
	return err == nil && ok
}

func main() {
	accepted := make([]int, len(carriers))
	for n := 0; n < bookings; n++ {
		if b := issue(n); b.valid() {
			accepted[b.carrier]++
		}
	}
	sum := 0
	for _, count := range accepted {
		sum = sum*131 + count
	}
	fmt.Printf("%x\n", sum)
}
