package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	// jobDuration is the minimum duration of a callback. Without it, immediate redeliveries would stop the virtual clock.
	jobDuration = 2 * time.Millisecond
	// baseTimeout bounds a wait, apart from redeliveries. It exceeds the longest shutdown under the default drain timeout.
	baseTimeout = time.Minute
)

// record is what the consumers have done with one message.
type record struct {
	body                    string
	predecessor             *record // the previous message with its key, or nil
	attemptCount, doneCount int
	isRunning               bool
}

// handler decides the result of a callback. attempt counts the message's callbacks in all consumers, from 1.
type handler func(ctx context.Context, message *record, attempt int) error

func returnNil(context.Context, *record, int) error { return nil }

// harness runs the steps of one check. After the first error, which it keeps, the steps do nothing.
type harness[T any] struct {
	config  Config
	fixture Fixture[T]
	logger  *slog.Logger
	changed chan struct{} // signals a change of a record or of err

	cancel      context.CancelFunc
	stopped     chan struct{} // closed when the consumer has returned consumerErr
	consumerErr error

	mu        sync.Mutex // guards the following, and the records
	records   map[string]*record
	lastByKey map[string]*record
	err       error
}

func runCheck[T any](c check[T], config Config, fixture Fixture[T], logger *slog.Logger) error {
	if fixture.Send == nil || fixture.Consume == nil || fixture.GetBody == nil {
		return errors.New("the Fixture has a nil function: set Send, Consume and GetBody")
	}
	h := &harness[T]{
		config: config, fixture: fixture, logger: logger, changed: make(chan struct{}, 1),
		records: map[string]*record{}, lastByKey: map[string]*record{},
	}
	c.run(h)
	h.stopConsumer()
	return h.getError()
}

// update changes the guarded state, and records the error of change.
func (h *harness[T]) update(change func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = cmp.Or(h.err, change())
	wakeup.Send(h.changed)
}

func (h *harness[T]) recordError(format string, args ...any) {
	h.update(func() error { return fmt.Errorf(format, args...) })
}

func (h *harness[T]) getError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

func (h *harness[T]) getTimeout() time.Duration { return baseTimeout + 10*h.config.RedeliveryTime }

// sendMessages sends messageCount messages. If the broker has keys, the message at index i has key i modulo keyCount.
func (h *harness[T]) sendMessages(messageCount, keyCount int) []*record {
	messages, records := make([]Message, messageCount), make([]*record, messageCount)
	h.update(func() error {
		for i := range messages {
			r := &record{body: fmt.Sprintf("message-%d", len(h.records))}
			messages[i].Body, records[i], h.records[r.body] = r.body, r, r
			if h.config.HasKeys {
				key := fmt.Sprintf("key-%d", i%keyCount)
				messages[i].Key, r.predecessor, h.lastByKey[key] = key, h.lastByKey[key], r
			}
		}
		return nil
	})
	if h.getError() == nil {
		if err := h.fixture.Send(messages); err != nil {
			h.recordError("Fixture.Send failed: %w", err)
		}
	}
	return records
}

// startConsumer starts a consumer that passes each message to handle.
func (h *harness[T]) startConsumer(workerCount int, handle handler, opts ...stream.Option) {
	h.startGraph(context.Background(), func(in stream.Stream[T]) { h.addSink(in, workerCount, handle) }, opts...)
}

func (h *harness[T]) addSink(in stream.Stream[T], workerCount int, handle handler) {
	stages.AckSink(in, func(ctx context.Context, value T) error { return h.processValue(ctx, value, handle) }, stream.Workers(workerCount))
}

func (h *harness[T]) startGraph(ctx context.Context, build func(stream.Stream[T]), opts ...stream.Option) {
	if h.getError() != nil {
		return
	}
	ctx, h.cancel = context.WithCancel(ctx)
	stopped := make(chan struct{})
	h.stopped = stopped
	go func() {
		defer close(stopped)
		h.consumerErr = h.fixture.Consume(ctx, build, append(opts, stream.Logger(h.logger))...)
	}()
}

// processValue records one callback, and checks what must hold for every callback of every check.
func (h *harness[T]) processValue(ctx context.Context, value T, handle handler) (err error) {
	var (
		r       *record
		attempt int
		body    = h.fixture.GetBody(value)
	)
	h.update(func() error {
		if r = h.records[body]; r == nil {
			return fmt.Errorf("a message with the body %.100q was delivered but never sent", body)
		}
		wasRunning := r.isRunning
		r.attemptCount++
		attempt, r.isRunning = r.attemptCount, true
		switch previous := r.predecessor; {
		case wasRunning:
			return fmt.Errorf("%s was delivered again while it was being processed", body)
		case previous != nil && (previous.doneCount == 0 || previous.isRunning):
			return fmt.Errorf("%s started before %s, which precedes it in its key, was done", body, previous.body)
		}
		return nil
	})
	time.Sleep(jobDuration)
	if r == nil {
		return nil
	}
	err = handle(ctx, r, attempt)
	h.update(func() error {
		if r.isRunning = false; err == nil || stream.IsDiscard(err) {
			r.doneCount++
		}
		return nil
	})
	return err
}

func isDone(r *record) bool { return r.doneCount > 0 }

func isAttempted(r *record) bool { return r.attemptCount > 0 }

// waitUntil waits until all records satisfy condition. expectation completes the sentence "the message was not ...".
func (h *harness[T]) waitUntil(expectation string, condition func(*record) bool, records ...*record) {
	timeout := time.After(h.getTimeout())
	for hasStopped := false; h.getError() == nil; {
		h.mu.Lock()
		index := slices.IndexFunc(records, func(r *record) bool { return !condition(r) })
		h.mu.Unlock()
		if index < 0 {
			return
		}
		if hasStopped {
			h.recordError("%s was not %s when Fixture.Consume returned, with the error %v", records[index].body, expectation, h.consumerErr)
		}
		select {
		case <-h.changed:
		case <-h.stopped:
			hasStopped = true
		case <-timeout:
			h.recordError("%s was not %s within %v", records[index].body, expectation, h.getTimeout())
		}
	}
}

// waitForConsumer waits until the consumer, if there is one, has returned. Its error must be nil or match allowedErr.
func (h *harness[T]) waitForConsumer(allowedErr error) {
	if h.stopped == nil {
		return
	}
	select {
	case <-h.stopped:
		if h.consumerErr != nil && !errors.Is(h.consumerErr, allowedErr) {
			h.recordError("Fixture.Consume returned an unexpected error: %w", h.consumerErr)
		}
	case <-time.After(h.getTimeout()):
		h.recordError("Fixture.Consume did not return within %v of a stop", h.getTimeout())
	}
	h.cancel()
	h.stopped = nil
}

// startDrain cancels the consumer's context.
func (h *harness[T]) startDrain() {
	if h.stopped != nil {
		h.cancel()
	}
}

func (h *harness[T]) stopConsumer() {
	h.startDrain()
	h.waitForConsumer(nil)
}

// finishInNextConsumer checks that none of the records is lost.
func (h *harness[T]) finishInNextConsumer(records []*record) {
	h.stopConsumer()
	h.startConsumer(workerCount, returnNil)
	h.waitUntil("delivered to the next consumer", isDone, records...)
}

// requireAcknowledged checks that each record was done once, even after the next consumer has run for longer than a redelivery takes.
func (h *harness[T]) requireAcknowledged(records []*record) {
	h.finishInNextConsumer(append(h.sendMessages(1, 1), records...)) // the new message shows that the consumer is receiving
	if h.getError() == nil {
		time.Sleep(2 * h.config.RedeliveryTime)
	}
	h.stopConsumer()
	h.update(func() error {
		for _, r := range records {
			if r.doneCount > 1 {
				return fmt.Errorf("%s was delivered again after it was done", r.body)
			}
		}
		return nil
	})
}
