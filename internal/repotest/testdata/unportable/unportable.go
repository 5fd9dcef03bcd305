// Package unportable compiles only on 64-bit Unix.
package unportable

import "syscall"

func killProcess(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) }
