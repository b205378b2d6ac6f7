// Stamps submitted documents with serial numbers and tamper-evident seals.
package main

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"
)

type register struct {
	serial int
	seals  map[int][32]byte
}

type notary struct {
	desk chan *register
}

func computeSeal(document []byte) [32]byte {
	seal := sha256.Sum256(document)
	for i := 0; i < 50000; i++ {
		seal = sha256.Sum256(seal[:])
	}
	return seal
}

func (n *notary) nextSerial() int {
	book := <-n.desk
	book.serial++
	serial := book.serial
	n.desk <- book
	return serial
}

func (n *notary) certify(serial int, document []byte) {
	book := <-n.desk
	book.seals[serial] = computeSeal(document)
	n.desk <- book
}

func (n *notary) isCertified(serial int) bool {
	book := <-n.desk
	_, ok := book.seals[serial]
	n.desk <- book
	return ok
}

func submitDocuments(n *notary, office int, rejected chan<- int) {
	for i := 0; i < 55; i++ {
		time.Sleep(time.Millisecond)
		serial := n.nextSerial()
		n.certify(serial, []byte(fmt.Sprintf("deed %d from office %d", i, office)))
		if !n.isCertified(serial) {
			rejected <- serial
		}
	}
}

func main() {
	n := &notary{desk: make(chan *register, 1)}
	n.desk <- &register{seals: map[int][32]byte{}}
	rejected := make(chan int, 16)
	for i := 0; i < 2; i++ {
		go func() {
			for serial := range rejected {
				fmt.Println("rejected:", serial)
			}
		}()
	}
	var offices sync.WaitGroup
	for i := 0; i < 4; i++ {
		offices.Add(1)
		go func(office int) {
			defer offices.Done()
			submitDocuments(n, office, rejected)
		}(i)
	}
	offices.Wait()
	fmt.Println("certified:", len((<-n.desk).seals))
}
