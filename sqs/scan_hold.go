package sqs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

const (
	// holdTimeout is the visibility timeout of held messages, and so the time they take to return after a crash.
	holdTimeout = 2 * time.Minute
	// holdUpdateTimeout bounds one delete or release of any number of messages, including its retries.
	holdUpdateTimeout     = holdTimeout / 2
	maxHoldUpdateRequests = 32
)

// heldMessages keeps the messages that a scan has received in flight. It stores no bodies. It is safe for concurrent use.
type heldMessages struct {
	ctx        context.Context // outlasts the scan's, so that deletes and releases complete after an interruption
	cancel     context.CancelCauseFunc
	queue      *sqsapi.Queue
	table      *lease.Table
	errTimeout error

	mu       sync.Mutex
	messages map[string]*heldMessage // by ID
	// unconfirmedDeletes has the IDs whose delete was rejected for an invalid receipt handle. That is also the
	// response to the retry of a delete that succeeded, so such a message counts as deleted unless it returns.
	unconfirmedDeletes map[string]bool
}

// heldMessage is its own [lease.Message]. It ignores the loss of its lease, because addMessages recognizes a message that returns.
type heldMessage struct {
	lease.Lease
	receiptHandle string
}

func (*heldMessage) SetDeadline(time.Time) {}
func (*heldMessage) Revoke(error)          {}
func (*heldMessage) TimeOut(error)         {}
func (*heldMessage) IsSuspended() bool     { return false }

// stopExtending ends the lease without a request.
func (m *heldMessage) stopExtending() { m.Settle(stream.Outcome{Status: stream.Failed}) }

// newHeldMessages starts a lease table, which releaseAll closes.
func newHeldMessages(ctx context.Context, queue *sqsapi.Queue) *heldMessages {
	h := &heldMessages{
		queue: queue, messages: map[string]*heldMessage{}, unconfirmedDeletes: map[string]bool{},
		errTimeout: fmt.Errorf("the requests to queue %q did not succeed within %v", queue.Name, holdUpdateTimeout),
	}
	h.ctx, h.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	h.table = lease.NewTable(h.ctx, lease.Config{
		Change: sqsapi.NewVisibilityCall(queue, func(l *lease.Lease) (string, time.Duration) {
			_, timeout := l.GetChange()
			return l.Owner.(*heldMessage).receiptHandle, timeout
		}),
		Reporter: &health.Reporter{Log: slog.New(slog.DiscardHandler)}, Counters: new(lease.Counters), Budget: new(lease.ByteBudget), Notify: func() {},
		Precision: time.Second, MaxDuration: sqsapi.MaxLeaseDuration, Visibility: holdTimeout, MaxLease: sqsapi.MaxLeaseDuration,
		ChangeBatchSize: sqsapi.MaxBatchEntries, MaxChangeCalls: maxHoldUpdateRequests,
	})
	return h
}

// addMessages holds the response to a receive that started at requestedAt, and returns the messages that were not held before.
func (h *heldMessages) addMessages(received []sqsapi.ReceivedMessage, requestedAt time.Time) (added []*sqsapi.ReceivedMessage) {
	var undeletedIDs []string
	h.mu.Lock()
	for i := range received {
		raw := &received[i]
		earlier := h.messages[raw.ID]
		if earlier != nil {
			earlier.stopExtending()
		}
		if h.unconfirmedDeletes[raw.ID] {
			undeletedIDs = append(undeletedIDs, raw.ID)
		} else if earlier == nil {
			added = append(added, raw)
		}
		m := &heldMessage{MessageID: raw.ID, receiptHandle: raw.ReceiptHandle}
		m.Owner, m.Message, h.messages[raw.ID] = m, m, m
		h.table.Open([]*lease.Lease{&m.Lease}, lease.ReceiveTiming{SentAt: requestedAt, Visibility: holdTimeout})
	}
	h.mu.Unlock()
	_, _ = h.deleteMessages(undeletedIDs) // a message whose delete fails stays held, and is released
	return added
}

func (h *heldMessages) getCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.messages)
}

// deleteMessages deletes the held messages with the given IDs. It returns the number of failures, and one of them.
func (h *heldMessages) deleteMessages(ids []string) (failureCount int, lastErr error) {
	ctx, cancel := context.WithTimeoutCause(h.ctx, holdUpdateTimeout, h.errTimeout)
	defer cancel()
	batcher := batch.New(ctx, batch.Config[*heldMessage, struct{}]{
		Call:       sqsapi.NewDeleteCall(h.queue, func(m *heldMessage) string { return m.receiptHandle }),
		MaxEntries: sqsapi.MaxBatchEntries, MaxInFlight: maxHoldUpdateRequests, Linger: holdUpdateTimeout,
		OnDone: func(m *heldMessage, _ struct{}, err error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			if sqsapi.GetKind(err) == sqsapi.LeaseLost {
				h.unconfirmedDeletes[m.MessageID] = true
			} else if err != nil {
				failureCount, lastErr = failureCount+1, err
				return
			}
			if latest := h.messages[m.MessageID]; latest != nil {
				latest.stopExtending()
				delete(h.messages, m.MessageID)
			}
		},
	})
	h.mu.Lock()
	for _, id := range ids {
		if m := h.messages[id]; m != nil {
			batcher.Add(m)
		}
	}
	h.mu.Unlock()
	batcher.Close()
	return failureCount, lastErr
}

// releaseAll makes every held message visible. No other call may be in progress or follow.
func (h *heldMessages) releaseAll() error {
	defer h.cancel(nil)
	defer time.AfterFunc(holdUpdateTimeout, func() { h.cancel(h.errTimeout) }).Stop()
	var results []<-chan error
	for _, m := range h.messages {
		results = append(results, m.SetVisibility(0))
	}
	var failures []error
	for _, result := range results {
		if err := <-result; err != nil && !errors.Is(err, lease.ErrLost) { // a lost message is deleted or visible
			failures = append(failures, err)
		}
	}
	if _ = h.table.Close(); failures != nil {
		return fmt.Errorf("%d messages could not be released, and become visible within %v: %w", len(failures), holdTimeout, failures[0])
	}
	return nil
}
