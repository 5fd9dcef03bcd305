package broker

import (
	"context"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Acknowledger is the broker's side of one message. Its one method is Settle(stream.Outcome), which is called once, from any
// goroutine, and must not block.
type Acknowledger = delivery.Acknowledger

// Deferrer is implemented by an [Acknowledger] whose message can wait at the broker without spending an attempt, as for
// [stream.Snooze]. Its one method is Defer(dueAt time.Time, done func(error)), which must not block.
//
// Defer arranges for the message to be delivered again at dueAt, and calls done once, on any goroutine, possibly before it
// returns. The lease stays open meanwhile. After done(nil), the message is settled as released, with Outcome.Deferred set.
// After an error it waits under its lease instead. Return an error that wraps [errors.ErrUnsupported] if no retry could help.
type Deferrer = delivery.Deferrer

// Message is one delivery. A broker usually embeds it in its own record of that delivery, which is also its Acknowledger. Set the
// fields before [Source.Deliver], and do not copy the message or change them afterwards.
type Message[T any] struct {
	Value        T
	Acknowledger Acknowledger
	// ID names the message in logs. It must be unique among the messages of [Config.Address] and the same on every delivery,
	// because a window in a store deduplicates its inputs by ID.
	ID string
	// Key, if it is set, makes the message wait until the earlier messages with that key are done.
	Key string
	// KeyHasBacklog says that the broker probably has more messages with this key, which it withholds until this one is done.
	KeyHasBacklog bool
	// Attempt counts the deliveries, from 1. AttemptLimit, if positive, is the attempt after which the broker gives the message up.
	Attempt, AttemptLimit int
	// Size is the message's size in bytes, for the bound on suspended messages.
	Size int
	// SentAt, if not zero, is when the message was first sent, by the local clock. Deferring does not change it.
	SentAt time.Time
	// FirstReceivedAt is when a redelivered message was first received, by the local clock. Without it, the failure of a
	// redelivery does not count toward an outage.
	FirstReceivedAt time.Time
	// HoldUntil, if not zero, is the time after which the message must not stay suspended.
	HoldUntil time.Time

	kernel delivery.Message
}

func (m *Message[T]) prepare() *delivery.Message {
	k := &m.kernel
	k.Handle.Value, k.Handle.ID, k.Acknowledger, k.Envelope = &m.Value, m.ID, m.Acknowledger, m
	k.Key, k.KeyHasBacklog, k.Attempt, k.AttemptLimit, k.Size = m.Key, m.KeyHasBacklog, m.Attempt, m.AttemptLimit, m.Size
	k.SentAt, k.FirstReceivedAt, k.HoldUntil = m.SentAt, m.FirstReceivedAt, m.HoldUntil
	return k
}

// SetDeadline sets the time until which the message certainly belongs to this consumer. No stage starts on it after that. Call it
// before Deliver and after each extension of the lease.
func (m *Message[T]) SetDeadline(deadline time.Time) { m.kernel.Handle.SetDeadline(deadline) }

// Revoke says that the message no longer belongs to this consumer. The contexts of its callbacks end with cause, and their errors
// do not count as failures. The message is still settled, possibly before Revoke returns, so hold no lock that Settle needs.
func (m *Message[T]) Revoke(cause error) { m.kernel.Revoke(cause, false) }

// TimeOut is Revoke for a message that has reached the longest time for which it may be processed. The error of a callback that
// this cancels counts as the message's own failure.
func (m *Message[T]) TimeOut(cause error) { m.kernel.Revoke(cause, true) }

// Withdraw releases the message, with the later ones of its key, if no callback has started on it. Otherwise its work may finish,
// but it is not retried.
func (m *Message[T]) Withdraw() { m.kernel.Withdraw() }

// IsSuspended reports whether the message waits for a retry or for its turn, or is queued behind one that does. That can last
// for hours, so extend its lease in long steps.
func (m *Message[T]) IsSuspended() bool { return m.kernel.IsSuspended() }

// CountLocalRetries returns how often this delivery has been retried whole, from its source or in a stage.
func (m *Message[T]) CountLocalRetries() int { return m.kernel.Handle.CountRetries() }

// ListMessages yields the messages of type T that the item of a callback's ctx is derived from. In a context from
// streamtest.Context, only their Value is set.
func ListMessages[T any](ctx context.Context) iter.Seq[*Message[T]] {
	return func(yield func(*Message[T]) bool) {
		for _, handle := range call.FromContext(ctx).GetScope().Messages {
			if message, ok := getMessage[T](delivery.FromHandle(handle)); ok && !yield(message) {
				return
			}
		}
	}
}

// getMessage also serves messages that did not come through this package, such as those of [stream.FromSource].
func getMessage[T any](kernel *delivery.Message) (*Message[T], bool) {
	if message, ok := kernel.Envelope.(*Message[T]); ok {
		return message, true
	}
	value, ok := kernel.Handle.Value.(*T)
	if !ok {
		return nil, false
	}
	return &Message[T]{Value: *value, ID: kernel.Handle.ID, Key: kernel.Key, Attempt: kernel.Attempt}, true
}

// DeadLetterTarget is where messages of type T go when they have failed for good.
type DeadLetterTarget[T any] struct {
	// Attempts is the attempt from which a message's own failure moves it. A [stream.Permanent] failure moves it at once.
	Attempts int
	// Send stores the message, which failed in the named stage, and returns nil once that is confirmed. Only then is the message
	// acknowledged. After an error it is retried, as if there were no target. Up to 64 calls for each source run concurrently,
	// and ctx ends with a hard stop.
	Send func(ctx context.Context, message *Message[T], stageName string, cause error) error
}

// Attach returns an interceptor that has the failures which pass through it in stage covered by the target. Call it from the Attach
// function of an operator.Policy that handles all failures. The message is moved later, when its last part is settled. Run rejects the
// graph if none of its sources emits messages of type T.
func (t DeadLetterTarget[T]) Attach(stage *operator.Stage) stream.Interceptor {
	kernel := (*call.Invoker)(stage).GetStage()
	kernel.AddGraphCheck(func() error {
		if messageType := reflect.TypeFor[T](); kernel.Properties.FromBroker && !engine.HasMessagesOf(kernel.Pipeline, messageType) {
			return fmt.Errorf("its DeadLetter takes messages of type %v, which no source emits: use the type of the source's own messages, "+
				"such as sqs.Message or *kgo.Record, and not one that a stage decodes from them", messageType)
		}
		return nil
	})
	target := &delivery.DeadLetterTarget{
		Attempts: t.Attempts,
		Accepts: func(kernel *delivery.Message) bool {
			_, ok := kernel.Handle.Value.(*T)
			return ok
		},
		Send: func(ctx context.Context, kernel *delivery.Message, stageName string, cause error) error {
			message, _ := getMessage[T](kernel)
			return t.Send(ctx, message, stageName, cause)
		},
	}
	return func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		err := next(ctx)
		call.RegisterDeadLetter(ctx, err, target)
		return err
	}
}
