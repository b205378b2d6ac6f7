// Spends its time off the goroutine's stack: in C, in Go that C calls back, in the runtime and in the vDSO.
package main

// unsigned long plain(unsigned long), hides_frame(unsigned long), calls_back(unsigned long);
import "C"

import (
	"runtime"
	"syscall"
	"time"
)

var sink uint64

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano())
}

func repeat(step func()) {
	for start := cpuTime(); cpuTime()-start < 300*time.Millisecond; {
		step()
	}
}

//go:noinline
func inC() { sink += uint64(C.plain(200000)) }

//go:noinline
func inHiddenC() { sink += uint64(C.hides_frame(200000)) }

//export back
func back(rounds uint64) uint64 {
	for i := uint64(0); i < rounds; i++ {
		sink = sink*31 + i
	}
	return sink
}

//go:noinline
func throughC() { C.calls_back(200000) }

//go:noinline
func inRuntime() {
	var callers [16]uintptr
	for i := 0; i < 100; i++ {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func inClock() {
	for i := 0; i < 1000; i++ {
		sink += uint64(time.Now().Nanosecond())
	}
}

//export run
func run() {
	for _, step := range []func(){inC, inHiddenC, throughC, inRuntime, inClock} {
		repeat(step)
	}
}

func main() { run() }
