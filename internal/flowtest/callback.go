package flowtest

import (
	"context"
	"testing/synctest"
	"time"
)

// Range returns the integers from 0 to n-1.
func Range(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// IdentityKey is a key function that returns its argument.
func IdentityKey(v int) int { return v }

// ModuloKey returns a key function that computes v % n.
func ModuloKey(n int) func(int) int { return func(v int) int { return v % n } }

// Identity is a Map callback that returns its input.
func Identity[T any](_ context.Context, v T) (T, error) { return v, nil }

// NoopSink is a sink callback that always returns nil.
func NoopSink[T any](context.Context, T) error { return nil }

// Sleep blocks for d, or returns the cause of ctx if ctx is canceled first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// AdvanceTime advances virtual time by d and waits until all other goroutines are blocked.
func AdvanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
