package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

// resourceUsage is the cost of a side's work.
type resourceUsage struct {
	Elapsed, CPUTime time.Duration
	PeakBytes        int64
	AllocCount       uint64
}

// measureUsage runs work. It writes CPU and heap profiles if profilePrefix is not empty.
func measureUsage(profilePrefix string, work func() error) (resourceUsage, error) {
	if profilePrefix != "" {
		file, err := os.Create(profilePrefix + ".cpu.pprof")
		if err != nil {
			return resourceUsage{}, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return resourceUsage{}, err
		}
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	initialCPUTime, _ := getProcessUsage()
	start := time.Now()
	err := work()
	elapsed := time.Since(start)
	cpuTime, peakBytes := getProcessUsage()
	runtime.ReadMemStats(&after)
	usage := resourceUsage{elapsed, cpuTime - initialCPUTime, peakBytes, after.Mallocs - before.Mallocs}
	if profilePrefix == "" || err != nil {
		return usage, err
	}
	pprof.StopCPUProfile()
	return usage, writeHeapProfile(profilePrefix + ".heap.pprof")
}

func writeHeapProfile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC()
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

// getProcessUsage returns this process's CPU time and peak resident memory so far.
func getProcessUsage() (cpuTime time.Duration, peakBytes int64) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		exitProcess(err)
	}
	bytesPerUnit := int64(kib)
	if runtime.GOOS == "darwin" {
		bytesPerUnit = 1
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), bytesPerUnit * int64(usage.Maxrss) //nolint:unconvert // Maxrss is an int32 on 32-bit systems
}
