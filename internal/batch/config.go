// Package batch groups single entries into a broker's batch requests, and retries them. Sends, acknowledgements and changes
// of leases all use it.
package batch

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

// DefaultTimeout is the default of [Config.Timeout].
const DefaultTimeout = 10 * time.Second

// Config describes a [Batcher] of entries E whose results are R. Call, OnDone and MaxEntries are required.
//
// Call, OnDone, BeforeAttempt and ShouldRetry run concurrently on the batcher's goroutines, and never inside one of its
// methods. So they may add entries, and the owner may add entries while it holds a lock that they acquire.
type Config[E, R any] struct {
	// Call makes one request.
	Call Call[E, R]
	// OnDone is called exactly once with each entry's result, in the order of a request's entries.
	OnDone func(entry E, result R, err error)
	// BeforeAttempt is called before each attempt of an entry. An error becomes the entry's result.
	BeforeAttempt func(entry E) error
	// ShouldRetry is called with each transient error, and returns false to make it the entry's result. If it is nil,
	// an entry is retried until the batcher's context ends.
	ShouldRetry func(entry E, failureCount int, err error) bool
	// GetSize returns the bytes that an entry counts toward MaxBytes. It is called synchronously by Add.
	GetSize func(entry E) int

	// MaxEntries is the maximum number of entries in a request.
	MaxEntries int
	// MaxBytes, if positive, limits the size of a request. FallbackMaxBytes replaces it once the server has rejected a size.
	MaxBytes, FallbackMaxBytes int
	// MaxInFlight is the maximum number of requests in flight. The default is 256. Throttling or a slow network
	// reduces the actual number.
	MaxInFlight int
	// Linger is how long an entry waits for its batch to fill. The default is zero.
	Linger time.Duration
	// SkipLingerWhenIdle sends a partial batch immediately whenever no request is in flight.
	SkipLingerWhenIdle bool
	// Timeout is each request's timeout, beyond the expected time to transfer it.
	Timeout time.Duration
	// Backoff is the delay between an entry's attempts. The default grows from 50 ms to 5 s.
	Backoff backoff.Policy
}

func (c Config[E, R]) applyDefaults() Config[E, R] {
	c.MaxBytes = cmp.Or(c.MaxBytes, math.MaxInt)
	c.FallbackMaxBytes = cmp.Or(c.FallbackMaxBytes, c.MaxBytes)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 256)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.Backoff = cmp.Or(c.Backoff, backoff.Policy{Base: 50 * time.Millisecond, Max: 5 * time.Second})
	return c
}
