package kafka

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// encodingOverhead is the approximate size of a record's framing in a batch.
	encodingOverhead = 20
	// limitLifetime is how long a window stays limited after the last rejection, as a multiple of a send's expiry.
	limitLifetime = 50
	// A send leaves the window after a time between these, so that an unavailable partition does not stop the others.
	minSendExpiry, maxSendExpiry = 100 * time.Millisecond, 30 * time.Second
)

// sendWindow limits the bytes in flight to one topic, which is the only way to shrink the batches of a user's client.
//
// It is unlimited until a broker rejects a batch. Each rejection halves it, and the rejected records go first. So batches
// shrink until the topic accepts them, or else one record is rejected alone. That record is at fault, and the limit is removed.
type sendWindow struct {
	mu           sync.Mutex
	limit        int
	limitedUntil time.Time
	expiry       time.Duration // of a send in the window: three times the latency of the last rejection
	timer        *time.Timer   // runs admit when a send expires

	waiting     []*windowSend // by sequence
	active      list.List     // of *windowSend, by admission
	activeBytes int
	lastSend    *windowSend // that was admitted

	sequence, limitCount, rejectionCount int

	generation atomic.Int64 // counts the starts and the ends of the topic's purges, so it is odd during one
}

// windowSend is one record's use of the window, whose lock guards it.
type windowSend struct {
	size, sequence int
	admitted       chan struct{}
	admittedAt     time.Time
	element        *list.Element // in active, or nil

	limitCount, rejectionCount int // of the window at the admission
	wasAlone, isCanceled       bool
}

func (w *sendWindow) enqueue(size int) *windowSend {
	send := &windowSend{size: size, admitted: make(chan struct{}, 1)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sequence++
	send.sequence, w.waiting = w.sequence, append(w.waiting, send)
	w.admit()
	return send
}

// waitForAdmission returns nil when send may be produced. The caller must then call finish.
func (w *sendWindow) waitForAdmission(ctx context.Context, send *windowSend) error {
	select {
	case <-send.admitted:
		return nil
	case <-ctx.Done():
		w.cancel(send)
		return ctx.Err()
	}
}

// cancel removes a send whose caller has returned.
func (w *sendWindow) cancel(send *windowSend) {
	w.mu.Lock()
	defer w.mu.Unlock()
	send.isCanceled, w.waiting = true, slices.DeleteFunc(w.waiting, func(other *windowSend) bool { return other == send })
	w.deactivate(send)
	w.admit()
}

// finish records a result, and reports whether send waits for another admission because its rejection may be another record's.
func (w *sendWindow) finish(send *windowSend, isRejected bool) (isRequeued bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.admit()
	activeBytes := w.activeBytes
	if w.deactivate(send); !isRejected {
		return false
	}
	// An expired send may share the batch. The client fails a partition's records in order, so an earlier one has been counted.
	isAtFault := send.wasAlone && send == w.lastSend && send.rejectionCount == w.rejectionCount
	if w.rejectionCount++; isAtFault {
		w.limitedUntil = time.Time{}
		return false
	}
	now := time.Now()
	if !now.Before(w.limitedUntil) {
		w.limit, send.limitCount = activeBytes, w.limitCount
	}
	if send.limitCount == w.limitCount { // the sends that were admitted under an earlier limit say nothing about this one
		w.limit, w.limitCount = min(w.limit, activeBytes)/2, w.limitCount+1
		w.expiry = min(max(3*now.Sub(send.admittedAt), minSendExpiry), maxSendExpiry)
	}
	w.limitedUntil = now.Add(limitLifetime * w.expiry)
	if !send.isCanceled {
		index, _ := slices.BinarySearchFunc(w.waiting, send, func(a, b *windowSend) int { return cmp.Compare(a.sequence, b.sequence) })
		w.waiting = slices.Insert(w.waiting, index, send)
	}
	return true
}

func (w *sendWindow) deactivate(send *windowSend) {
	if send.element != nil {
		w.active.Remove(send.element)
		send.element, w.activeBytes = nil, w.activeBytes-send.size
	}
}

// admit starts the waiting sends that fit. The caller holds the lock.
func (w *sendWindow) admit() {
	now := time.Now()
	for len(w.waiting) > 0 {
		send := w.waiting[0]
		if w.active.Len() > 0 && now.Before(w.limitedUntil) && w.activeBytes+send.size > w.limit {
			oldest := w.active.Front().Value.(*windowSend)
			if delay := oldest.admittedAt.Add(w.expiry).Sub(now); delay > 0 {
				w.scheduleAdmission(delay)
				return
			}
			w.deactivate(oldest)
			continue
		}
		send.wasAlone, send.admittedAt, send.limitCount, send.rejectionCount = w.active.Len() == 0, now, w.limitCount, w.rejectionCount
		send.element, w.activeBytes, w.lastSend = w.active.PushBack(send), w.activeBytes+send.size, send
		w.waiting[0], w.waiting = nil, w.waiting[1:]
		send.admitted <- struct{}{}
	}
}

func (w *sendWindow) scheduleAdmission(delay time.Duration) {
	if w.timer != nil {
		w.timer.Reset(delay)
		return
	}
	w.timer = time.AfterFunc(delay, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.admit()
	})
}

// purgeOnce calls purge unless another send has done so since the given generation.
func (w *sendWindow) purgeOnce(generation int64, purge func()) {
	if w.generation.CompareAndSwap(generation, generation+1) {
		purge()
		w.generation.Add(1)
	}
}
