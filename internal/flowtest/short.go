package flowtest

import "testing"

// SkipIfShort skips a test that simulates much traffic. The race detector makes such a test ten times as slow, so its check uses -short.
func SkipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("skipped with -short")
	}
}

// LimitIfShort returns size, such as a number of seeds, but at most shortLimit with -short.
func LimitIfShort[N int | uint64](size, shortLimit N) N {
	if testing.Short() {
		return min(size, shortLimit)
	}
	return size
}
