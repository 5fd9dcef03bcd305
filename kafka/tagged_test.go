//go:build !synctests

package kafka_test

import (
	"os"
	"os/exec"
	"testing"
)

// TestInVirtualTime runs this package's other tests. They need the build tag synctests, without which franz-go waits for
// mutexes during a rebalance, and virtual time cannot advance.
func TestInVirtualTime(t *testing.T) {
	if _, err := os.ReadDir("."); err != nil { // makes the cached result depend on the tagged files
		t.Fatal(err)
	}
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-tags", "synctests", ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
