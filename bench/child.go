package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// A child process is a build of this program with roleVariable in its environment. It reads a trial from its
// standard input and writes one response to its standard output.
const (
	roleVariable    = "SLUICE_BENCH_ROLE"
	roleSide        = "side"
	roleEmulator    = "emulator"
	roleVirtualTime = "virtual time"
)

// childRoles is extended by the files that a baseline build omits.
var childRoles = map[string]func(trial) error{roleSide: runSide}

type childProcess struct {
	cmd    *exec.Cmd
	stdout io.Reader
}

func startChild(ctx context.Context, role string, t trial) (*childProcess, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	coreIndex := 1
	if role == roleSide {
		executable, coreIndex = cmp.Or(t.sideExecutable, executable), 0
	}
	cmd := exec.CommandContext(ctx, executable)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "AWS_EC2_METADATA_DISABLED=true")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if t.Workload.IsPinned {
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
		err = startOnCore(cmd, coreIndex)
	} else {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	child := &childProcess{cmd, stdout}
	if err := json.NewEncoder(stdin).Encode(t); err != nil {
		child.killProcess()
		return nil, err
	}
	return child, nil
}

func (c *childProcess) readResponse(response any) error {
	if err := json.NewDecoder(c.stdout).Decode(response); err != nil {
		return fmt.Errorf("reading the response of process %d: %w", c.cmd.Process.Pid, err)
	}
	return nil
}

// killProcess has no effect if the process has exited.
func (c *childProcess) killProcess() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

// runChildRole runs the role that roleVariable names and exits. It returns if the variable is not set.
func runChildRole() {
	role := os.Getenv(roleVariable)
	if role == "" {
		return
	}
	run, ok := childRoles[role]
	if !ok {
		exitProcess(fmt.Errorf("this build has no role %q: pass a baseline build as -baseline to a normal build", role))
	}
	var t trial
	if err := json.NewDecoder(os.Stdin).Decode(&t); err != nil {
		exitProcess(err)
	}
	go func() {
		// The standard input closes when the parent exits for any reason.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	exitProcess(run(t))
}

func writeResponse(response any) error { return json.NewEncoder(os.Stdout).Encode(response) }
