package ack

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// clockEpoch lets a deadline be stored in one atomic integer without losing its monotonic reading.
var clockEpoch = time.Now()

// Lease is the state that the parts of one message, or of one batch of messages, share: until when they may be
// processed, and the context of their callbacks. The zero value has no deadline.
type Lease struct {
	deadline      atomic.Int64 // nanoseconds since clockEpoch; zero if there is none
	isRevoked     atomic.Bool
	hasFailedPart atomic.Bool
	pass          atomic.Uint32 // incremented, under mu, when a pass through the graph ends

	mu       sync.Mutex
	cause    error
	watchers *Watcher
	ctx      context.Context
	cancel   context.CancelCauseFunc
	memos    map[any]any
}

// SetDeadline sets the time after which processing must not start.
func (l *Lease) SetDeadline(deadline time.Time) {
	l.deadline.Store(int64(deadline.Sub(clockEpoch)) | 1)
}

// IsExpired reads the clock as well as the flag, because a process that was suspended runs its timers late.
func (l *Lease) IsExpired() bool {
	deadline := l.deadline.Load()
	return l.isRevoked.Load() || deadline != 0 && int64(time.Since(clockEpoch))|1 >= deadline
}

// HasFailedPart reports whether [MarkFailed] applied to the lease during this pass.
func (l *Lease) HasFailedPart() bool { return l.hasFailedPart.Load() }

// Revoke ends the lease, cancels its context with cause, and notifies its watchers.
func (l *Lease) Revoke(cause error) {
	l.mu.Lock()
	if l.cause != nil {
		l.mu.Unlock()
		return
	}
	l.cause = cause
	l.isRevoked.Store(true)
	watchers, cancel := l.watchers, l.cancel
	l.watchers = nil
	l.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
	// Nothing modifies the list once cause is set.
	for watcher := watchers; watcher != nil; watcher = watcher.next {
		watcher.onRevoke(cause)
	}
}

// GetPass identifies the current pass through the graph, for GetContext.
func (l *Lease) GetPass() uint32 { return l.pass.Load() }

// GetContext returns a context derived from parent that ends with the lease or with the given pass.
func (l *Lease) GetContext(parent context.Context, pass uint32) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pass != l.pass.Load() {
		ctx, cancel := context.WithCancelCause(parent)
		cancel(l.cause)
		return ctx
	}
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(parent)
		if l.cause != nil {
			l.cancel(l.cause)
		}
	}
	return l.ctx
}

// endPass cancels the context, which removes it from its parent, and drops the memoized values.
func (l *Lease) endPass() {
	l.mu.Lock()
	cancel := l.cancel
	l.ctx, l.cancel, l.memos = nil, nil, nil
	l.pass.Add(1)
	l.mu.Unlock()
	if cancel != nil {
		cancel(nil)
	}
}

// Memoize returns the value that is stored under key for the lease's current pass, after storing the result of
// create if there is none. Concurrent callers may each call create, and all receive the same value.
func Memoize[K comparable, V any](l *Lease, key K, create func() V) V {
	l.mu.Lock()
	value, ok := l.memos[key].(V)
	l.mu.Unlock()
	if ok {
		return value
	}
	value = create()
	l.mu.Lock()
	defer l.mu.Unlock()
	if existing, ok := l.memos[key].(V); ok {
		return existing
	}
	if l.memos == nil {
		l.memos = map[any]any{}
	}
	l.memos[key] = value
	return value
}

// Watcher is a registration for the revocation of one lease. It is an element of an intrusive list, so that
// registering and unregistering take constant time and leave nothing behind.
type Watcher struct {
	lease          *Lease
	onRevoke       func(cause error)
	previous, next *Watcher
}

// Start has onRevoke called when lease is revoked, or immediately if it already is.
func (w *Watcher) Start(lease *Lease, onRevoke func(cause error)) {
	w.lease, w.onRevoke = lease, onRevoke
	lease.mu.Lock()
	cause := lease.cause
	if cause == nil {
		if w.next = lease.watchers; w.next != nil {
			w.next.previous = w
		}
		lease.watchers = w
	}
	lease.mu.Unlock()
	if cause != nil {
		onRevoke(cause)
	}
}

// Stop ends the registration. It is called once after Start, and a concurrent revocation may still call onRevoke.
func (w *Watcher) Stop() {
	lease := w.lease
	lease.mu.Lock()
	defer lease.mu.Unlock()
	if lease.cause != nil {
		return
	}
	if w.previous != nil {
		w.previous.next = w.next
	} else {
		lease.watchers = w.next
	}
	if w.next != nil {
		w.next.previous = w.previous
	}
	w.previous, w.next = nil, nil
}
