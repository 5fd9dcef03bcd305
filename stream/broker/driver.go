package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/stream"
)

// ErrLeaseLost says that a message no longer belongs to this consumer. A [Driver] reports it for a receipt that the broker
// rejects, and it is in the cause with which the contexts of the message's callbacks end.
var ErrLeaseLost = lease.ErrLost

// Driver makes the calls of a broker whose messages have leases; see [Source.Serve]. R is the receipt that identifies one delivery.
//
// Each error is retried with backoff, logged and reported as the source's health, unless it is [stream.Permanent] or wraps
// [ErrLeaseLost]. So a call can be repeated after it has taken effect. Only an extension can overlap another call for the same
// delivery, and only its acknowledgement. Different deliveries are settled concurrently and in any order, even if they share a
// key. A lease that has expired is not released.
//
// A driver whose messages can wait at the broker, as for [stream.Snooze], has one more method. It is like Release, but the
// delivery does not count as an attempt:
//
//	Defer(ctx context.Context, entries []Entry[R]) error
type Driver[T, R any] interface {
	// Receive leases messages and returns them, those of one key in order. Calls are not concurrent. io.EOF ends the source, and
	// a permanent error ends Run. Messages that are returned with an error are still delivered.
	Receive(ctx context.Context, request *Request) ([]*Delivery[T, R], error)
	// Extend makes each lease end after the entry's Delay.
	Extend(ctx context.Context, entries []Entry[R]) error
	// Acknowledge removes the messages, which are done.
	Acknowledge(ctx context.Context, entries []Entry[R]) error
	// Release ends each lease, so that the message is redelivered after the entry's Delay. It has failed or was not attempted.
	Release(ctx context.Context, entries []Entry[R]) error
}

// Request holds the parameters of one [Driver.Receive].
type Request struct {
	// MaxCount is the most messages to return. MaxBytes is the sum of their sizes at which a driver should stop, if it can.
	MaxCount, MaxBytes int
	// MaxHeads is how many messages can start at once: those without a key, and the first of each key. MaxPerKey is how many
	// messages of one key can start soon. Both matter only with [Config.HasKeys], and exceeding them only delays messages.
	MaxHeads, MaxPerKey int
	// InFlight is the number of this source's leases, without those of suspended messages.
	InFlight int
	// LeaseDuration is the time for which to lease the messages.
	LeaseDuration time.Duration

	// The driver may set the remaining fields.

	// LeasedAt is the start of the call. Move it forward if the leases are known to have started later, as after a long wait.
	LeasedAt time.Time
	// AwaitsSettlement says that no more messages will come until those in flight are settled, so that batches stop waiting.
	AwaitsSettlement bool
}

// Delivery is a message and its receipt. [Source.Serve] sets the message's Acknowledger and deadline.
type Delivery[T, R any] struct {
	Message[T]
	Receipt R

	settler settler[R]
}

// Entry is one delivery in a call of a [Driver]. An error that the call returns applies to all its entries.
type Entry[R any] struct {
	Receipt R
	// Delay is counted from now. It is zero for Acknowledge.
	Delay time.Duration
	// Outcome is set for Acknowledge and Release.
	Outcome stream.Outcome
	// Err is for the driver to set, if this entry has failed.
	Err error
}

// DriverConfig holds the settings of [Source.Serve]. A zero field selects its default.
type DriverConfig struct {
	// LeaseDuration is how long a message stays with a consumer that has crashed. The default is 30 s.
	LeaseDuration time.Duration
	// MaxLease is the time after which a lease is no longer extended, and its callbacks are canceled. The default is 12 h.
	MaxLease time.Duration
	// PollInterval is the longest wait after an empty receive. Leave it zero if Receive waits for messages.
	PollInterval time.Duration
	// ReceiveTimeout limits a receive, unless PollInterval is zero. The default is LeaseDuration.
	ReceiveTimeout time.Duration
	// Linger is the longest time for which an acknowledgement waits for its batch to fill. The default is 10 ms.
	Linger time.Duration

	// BatchSize is the most messages in one call. The default is 100.
	BatchSize int
	// MaxInFlight and MaxBytes limit the messages that have leases and are not suspended. The defaults are 10,000 and 128 MiB.
	MaxInFlight, MaxBytes int
	// MaxConcurrentCalls limits the calls of Acknowledge, and separately those that change leases. The default is 4.
	MaxConcurrentCalls int

	// Backoff delays a failed message if the user has not chosen a delay. The default grows from a second to a minute.
	Backoff stream.Backoff
	// Health, if not nil, records the driver's calls, so that the broker can record others beside them.
	Health *Health
}

func (c DriverConfig) validate() error {
	if min(c.LeaseDuration, c.MaxLease, c.PollInterval, c.ReceiveTimeout, c.Linger) < 0 || min(c.BatchSize, c.MaxInFlight, c.MaxBytes, c.MaxConcurrentCalls) < 0 {
		return fmt.Errorf("the DriverConfig is %+v: no field may be negative", c)
	}
	return nil
}

func (c DriverConfig) applyDefaults() DriverConfig {
	c.LeaseDuration, c.MaxLease = cmp.Or(c.LeaseDuration, 30*time.Second), cmp.Or(c.MaxLease, 12*time.Hour)
	c.ReceiveTimeout, c.Linger = cmp.Or(c.ReceiveTimeout, c.LeaseDuration), cmp.Or(c.Linger, 10*time.Millisecond)
	c.BatchSize, c.MaxConcurrentCalls = cmp.Or(c.BatchSize, 100), cmp.Or(c.MaxConcurrentCalls, 4)
	c.MaxInFlight, c.MaxBytes = cmp.Or(c.MaxInFlight, 10_000), cmp.Or(c.MaxBytes, 128<<20)
	if c.Backoff == nil {
		c.Backoff = stream.Exponential(time.Second, time.Minute).Jitter()
	}
	return c
}
