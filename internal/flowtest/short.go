package flowtest

import "testing"

// SkipIfShort skips a test that simulates much traffic. The race detector makes such a test ten times as slow, so its check uses -short.
func SkipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("skipped with -short")
	}
}
