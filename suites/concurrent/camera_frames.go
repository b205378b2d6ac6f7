// Cleans up frames from a camera, then thresholds and fingerprints them.
package main

import (
	"fmt"
	"hash/crc32"
	"math/rand"
)

const (
	side   = 256
	radius = 6
	frames = 320
)

func capture(out chan<- []byte) {
	rng := rand.New(rand.NewSource(4))
	for i := 0; i < frames; i++ {
		frame := make([]byte, side*side)
		rng.Read(frame)
		out <- frame
	}
	close(out)
}

func denoise(frame []byte) []byte {
	const window = (2*radius + 1) * (2*radius + 1)
	clean := make([]byte, len(frame))
	for y := radius; y < side-radius; y++ {
		for x := radius; x < side-radius; x++ {
			sum := 0
			for dy := -radius; dy <= radius; dy++ {
				for dx := -radius; dx <= radius; dx++ {
					sum += int(frame[(y+dy)*side+x+dx])
				}
			}
			clean[y*side+x] = byte(sum / window)
		}
	}
	return clean
}

func threshold(frame []byte) []byte {
	for i, level := range frame {
		frame[i] = level >> 7
	}
	return frame
}

func stage(in <-chan []byte, filter func([]byte) []byte) <-chan []byte {
	out := make(chan []byte, 4)
	go func() {
		defer close(out)
		for frame := range in {
			out <- filter(frame)
		}
	}()
	return out
}

func main() {
	raw := make(chan []byte, 4)
	go capture(raw)
	var fingerprint uint32
	for frame := range stage(stage(raw, denoise), threshold) {
		fingerprint = crc32.Update(fingerprint, crc32.IEEETable, frame)
	}
	fmt.Printf("fingerprint %08x\n", fingerprint)
}
