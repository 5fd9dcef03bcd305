// Package repotest tests the repository as a whole: its import graph, its documentation, its installation, and its
// compatibility with third-party SQS servers. These environment variables enable the tests that are skipped by default:
//
//	SLUICE_MOTO=http://127.0.0.1:PORT  the tests against moto
//	SLUICE_INSTALL=1                   the tests of installation with go get and go install
//	SLUICE_REAL_QUEUE=NAME             the test against real SQS, through the standard AWS configuration
package repotest

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const (
	modulePath = "github.com/sluice/sluice"
	moduleRoot = "../.."
)

// runCommand runs a program in dir, with env added to the environment, and returns its output.
func runCommand(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// getEnvOrSkip skips the test unless the environment variable is set, and returns its value.
func getEnvOrSkip(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Skip(variable + " is not set")
	}
	return value
}
