package main

import (
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// startOnCore starts cmd with all its threads restricted to one of this process's cores, selected by coreIndex.
func startOnCore(cmd *exec.Cmd, coreIndex int) error {
	done := make(chan error)
	go func() {
		// A process inherits the affinity of the thread that starts it. This thread is never unlocked, so the
		// runtime runs no other goroutine on it.
		runtime.LockOSThread()
		err := pinCurrentThread(coreIndex)
		if err == nil {
			err = cmd.Start()
		}
		done <- err
	}()
	return <-done
}

// allowedCores is read before any thread is pinned.
var allowedCores, allowedCoresErr = listAllowedCores()

func listAllowedCores() ([]int, error) {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &mask); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	var cores []int
	for core := 0; len(cores) < mask.Count(); core++ {
		if mask.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

func pinCurrentThread(coreIndex int) error {
	if allowedCoresErr != nil {
		return allowedCoresErr
	}
	var mask unix.CPUSet
	mask.Set(allowedCores[coreIndex%len(allowedCores)])
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &mask))
}
