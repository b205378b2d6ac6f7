// Encrypts the records of a backup stream with AES-GCM under a test key.
// Build: go build -o sealed_records sealed_records.go
package main

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"log"
)

const (
	recordSize = 16384
	records    = 600000
)

type sealer struct {
	aead     cipher.AEAD
	nonce    [12]byte
	sequence uint64
	out      []byte
}

func newSealer(key []byte) (*sealer, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return nil, err
	}
	return &sealer{aead: aead, out: make([]byte, 0, recordSize+aead.Overhead())}, nil
}

func (s *sealer) seal(record []byte) []byte {
	s.sequence++
	binary.BigEndian.PutUint64(s.nonce[4:], s.sequence)
	return s.aead.Seal(s.out[:0], s.nonce[:], record, nil)
}

func main() {
	s, err := newSealer([]byte("0123456789abcdef"))
	if err != nil {
		log.Fatal(err)
	}
	record := make([]byte, recordSize)
	var sum uint64
	for n := 0; n < records; n++ {
		binary.LittleEndian.PutUint64(record[n*8%recordSize:], sum)
		sum += binary.LittleEndian.Uint64(s.seal(record)[recordSize:])
	}
	fmt.Printf("%016x\n", sum)
}
