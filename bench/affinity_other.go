//go:build !linux

package main

import "os/exec"

// startOnCore starts cmd without an affinity mask, so only GOMAXPROCS limits the process to one core.
func startOnCore(cmd *exec.Cmd, _ int) error { return cmd.Start() }
