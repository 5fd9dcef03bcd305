package sqs

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// holdTimeout is the visibility timeout of held messages, and so the time they take to return after a crash.
	holdTimeout           = 2 * time.Minute
	holdExtensionInterval = holdTimeout / 3
	// holdUpdateTimeout bounds one delete, extension or release of any number of messages, including its retries.
	holdUpdateTimeout     = holdTimeout / 2
	maxHoldUpdateRequests = 32
)

// heldMessages keeps the messages that a scan has received in flight. It stores no bodies. It is safe for
// concurrent use.
type heldMessages struct {
	ctx        context.Context // never canceled, so that deletes and releases complete after an interruption
	queue      *sqsapi.Queue
	stopSignal chan struct{} // closed to end the extender
	extender   sync.WaitGroup

	mu             sync.Mutex
	receiptHandles map[string]string // by message id
	// unconfirmedDeletes has the ids whose delete was rejected for an invalid receipt handle. That is also the
	// response to the retry of a delete that succeeded, so such a message counts as deleted unless it returns.
	unconfirmedDeletes map[string]bool
}

// A heldMessage is an entry of a delete or a visibility change.
type heldMessage struct{ id, receiptHandle string }

// newHeldMessages starts a goroutine, which releaseAll ends.
func newHeldMessages(ctx context.Context, queue *sqsapi.Queue) *heldMessages {
	h := &heldMessages{
		ctx: context.WithoutCancel(ctx), queue: queue, stopSignal: make(chan struct{}),
		receiptHandles: map[string]string{}, unconfirmedDeletes: map[string]bool{},
	}
	h.extender.Go(func() {
		for ticks := time.Tick(holdExtensionInterval); ; {
			select {
			case <-ticks:
				// A failure needs no handling: addMessages recognizes a message that returns.
				_, _ = h.setVisibility(holdTimeout)
			case <-h.stopSignal:
				return
			}
		}
	})
	return h
}

// addMessages holds received, and returns the messages that were not held before.
func (h *heldMessages) addMessages(received []sqsapi.ReceivedMessage) (added []*sqsapi.ReceivedMessage) {
	var undeletedIDs []string
	h.mu.Lock()
	for i := range received {
		m := &received[i]
		if _, isHeld := h.receiptHandles[m.ID]; h.unconfirmedDeletes[m.ID] {
			undeletedIDs = append(undeletedIDs, m.ID)
		} else if !isHeld {
			added = append(added, m)
		}
		h.receiptHandles[m.ID] = m.ReceiptHandle
	}
	h.mu.Unlock()
	_, _ = h.deleteMessages(undeletedIDs) // a message whose delete fails stays held, and is released
	return added
}

func (h *heldMessages) getCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.receiptHandles)
}

// deleteMessages deletes the held messages with the given ids. It returns the number of failures, and one of them.
func (h *heldMessages) deleteMessages(ids []string) (failureCount int, err error) {
	entries := make([]heldMessage, len(ids))
	h.mu.Lock()
	for i, id := range ids {
		entries[i] = heldMessage{id, h.receiptHandles[id]}
	}
	h.mu.Unlock()
	call := sqsapi.NewDeleteCall(h.queue, func(m heldMessage) string { return m.receiptHandle })
	return h.updateMessages(call, entries, func(m heldMessage, isLeaseLost bool) {
		delete(h.receiptHandles, m.id)
		if isLeaseLost {
			h.unconfirmedDeletes[m.id] = true
		}
	})
}

// setVisibility sets the visibility timeout of every held message. It returns the number of failures, and one of them.
func (h *heldMessages) setVisibility(timeout time.Duration) (failureCount int, err error) {
	h.mu.Lock()
	entries := make([]heldMessage, 0, len(h.receiptHandles))
	for id, receiptHandle := range h.receiptHandles {
		entries = append(entries, heldMessage{id, receiptHandle})
	}
	h.mu.Unlock()
	call := sqsapi.NewVisibilityCall(h.queue, func(m heldMessage) (string, time.Duration) { return m.receiptHandle, timeout })
	return h.updateMessages(call, entries, func(heldMessage, bool) {})
}

// updateMessages applies call to entries, in batches and with retries. An invalid receipt handle is not a failure,
// since the message is then deleted or visible. onSuccess is called with h.mu locked.
func (h *heldMessages) updateMessages[R any](call batch.Call[heldMessage, R], entries []heldMessage,
	onSuccess func(m heldMessage, isLeaseLost bool),
) (failureCount int, lastErr error) {
	if len(entries) == 0 {
		return 0, nil
	}
	ctx, cancel := context.WithTimeoutCause(h.ctx, holdUpdateTimeout,
		fmt.Errorf("the requests to queue %q did not succeed within %v", h.queue.Name, holdUpdateTimeout))
	defer cancel()
	batcher := batch.New(ctx, batch.Config[heldMessage, R]{
		Call: call, MaxEntries: sqsapi.MaxBatchEntries, MaxInFlight: maxHoldUpdateRequests,
		OnDone: func(m heldMessage, _ R, err error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			if isLeaseLost := sqsapi.GetKind(err) == sqsapi.LeaseLost; err == nil || isLeaseLost {
				onSuccess(m, isLeaseLost)
			} else {
				failureCount, lastErr = failureCount+1, err
			}
		},
	})
	batcher.Add(entries...)
	batcher.Close()
	return failureCount, lastErr
}

// releaseAll makes every held message visible. It first waits for an extension in progress, which could undo that.
func (h *heldMessages) releaseAll() error {
	close(h.stopSignal)
	h.extender.Wait()
	if failureCount, err := h.setVisibility(0); err != nil {
		return fmt.Errorf("%d messages could not be released, and become visible within %v: %w", failureCount, holdTimeout, err)
	}
	return nil
}
