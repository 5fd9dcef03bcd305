// Package brokertest checks a broker's source for settlement, redelivery, order and shutdown. It suits a source that is written
// on package broker or on [stream.FromSource].
//
// The checks use the broker as an application does. They send messages, run consumers one after the other, and observe which
// messages reach a callback. So a message counts as acknowledged if the next consumer does not receive it.
package brokertest

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
)

// Config describes the broker under test.
type Config struct {
	// RedeliveryTime is the longest time after which a message that a consumer has not acknowledged is available again, such as
	// a visibility timeout. It must be positive. The checks wait for a multiple of it before they conclude that a message is gone.
	RedeliveryTime time.Duration
	// HasKeys says that the broker keeps the order of the messages with one key. Every message then has a key.
	HasKeys bool
	// HasFixedLease says that a message is redelivered after RedeliveryTime even if it is still being processed. It skips the
	// check of long jobs.
	HasFixedLease bool
	// UsesRealTime runs the checks outside [synctest.Test], for a broker that uses sockets. They then sleep in real time, so keep
	// RedeliveryTime short. It skips the check of idleness, which measures a duration.
	UsesRealTime bool
}

// Message is a message to send. Its Body is unique within a check.
type Message struct{ Body, Key string }

// Fixture is one empty queue or topic, whose source emits values of type T. It must not limit a message's deliveries.
type Fixture[T any] struct {
	// Send stores the messages, in order. A consumer may be running.
	Send func(messages []Message) error
	// Consume runs a new consumer until ctx ends. It creates a pipeline with opts, passes the source's stream to build, and
	// returns the result of Run. Each call continues where the previous one stopped, as in one consumer group. Calls do not overlap.
	Consume func(ctx context.Context, build func(stream.Stream[T]), opts ...stream.Option) error
	// GetBody returns the [Message.Body] of a value.
	GetBody func(T) string
}

// Run runs each check that applies to config as a subtest of t. It calls newFixture once for each, inside the subtest's synctest
// bubble, so that goroutines which the broker leaks fail the test too.
func Run[T any](t *testing.T, config Config, newFixture func(*testing.T) Fixture[T]) {
	t.Helper()
	if err := argument.RequirePositive("Config.RedeliveryTime", config.RedeliveryTime); err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	for _, c := range listChecks[T](config) {
		test := func(t *testing.T) {
			if err := runCheck(c, config, newFixture(t), slog.New(slog.NewTextHandler(t.Output(), nil))); err != nil {
				t.Error(err)
			}
		}
		t.Run(c.name, func(t *testing.T) {
			switch {
			case c.isSkipped:
				t.Skipf("the check does not apply to %+v", config)
			case config.UsesRealTime:
				test(t)
			default:
				synctest.Test(t, test)
			}
		})
	}
}
