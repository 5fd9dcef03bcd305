package broker

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/apierror"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/stream"
)

// settler is the lease and the [Acknowledger] of a [Delivery].
type settler[R any] struct {
	lease.Lease
	receipt *R
	backoff stream.Backoff
	attempt int
	outcome stream.Outcome // written before the table learns of it, so a call that carries it out may read it
}

func (s *settler[R]) Settle(outcome stream.Outcome) {
	if s.outcome = outcome; outcome.Status == stream.Failed && !outcome.Delayed {
		outcome.Delay, outcome.Delayed = s.backoff(s.attempt), true
	}
	s.Lease.Settle(outcome)
}

type deferringDriver[R any] interface {
	Defer(ctx context.Context, entries []Entry[R]) error
}

// deferringSettler is the [Deferrer] of a driver that can defer.
type deferringSettler[R any] struct{ *settler[R] }

func (s deferringSettler[R]) Defer(dueAt time.Time, done func(error)) {
	result := s.DeferInPlace(dueAt)
	go func() { done(<-result) }()
}

func (c *consumer[T, R]) acknowledge(ctx context.Context, request *lease.Request) error {
	return c.sendEntries(ctx, request, lease.Deletion, c.driver.Acknowledge)
}

// changeLeases makes one call for each kind of change in request. If one fails, only its own entries are retried.
func (c *consumer[T, R]) changeLeases(ctx context.Context, request *lease.Request) error {
	c.sendChanges(ctx, request, lease.Extension, c.driver.Extend)
	c.sendChanges(ctx, request, lease.Release, c.driver.Release)
	if driver, ok := c.driver.(deferringDriver[R]); ok {
		c.sendChanges(ctx, request, lease.Deferral, driver.Defer)
	}
	return nil
}

func (c *consumer[T, R]) sendChanges(ctx context.Context, request *lease.Request, kind lease.ChangeKind, call func(context.Context, []Entry[R]) error) {
	err := c.sendEntries(ctx, request, kind, call)
	for i, l := range request.Entries {
		if entryKind, _ := l.GetChange(); err != nil && entryKind == kind {
			request.SetResult(i, struct{}{}, err)
		}
	}
}

// sendEntries passes the entries of request that have the given kind to call, and records their results.
func (c *consumer[T, R]) sendEntries(ctx context.Context, request *lease.Request, kind lease.ChangeKind, call func(context.Context, []Entry[R]) error) error {
	var entries []Entry[R]
	var indexes []int
	enablesReceive := false
	for i, l := range request.Entries {
		entryKind, delay := lease.Deletion, time.Duration(0)
		if kind != lease.Deletion {
			entryKind, delay = l.GetChange()
		}
		if entryKind != kind {
			continue
		}
		if entries == nil {
			entries, indexes = make([]Entry[R], 0, len(request.Entries)-i), make([]int, 0, len(request.Entries)-i)
		}
		s := l.Owner.(*settler[R])
		entry := Entry[R]{Receipt: *s.receipt, Delay: delay}
		if kind == lease.Deletion || kind == lease.Release {
			entry.Outcome, enablesReceive = s.outcome, enablesReceive || s.IsGroupTail || kind == lease.Release && delay == 0
		}
		entries, indexes = append(entries, entry), append(indexes, i)
	}
	if entries == nil {
		return nil
	}
	if err := callDriver(func() error { return call(ctx, entries) }); err != nil {
		return classifyError(err, false)
	}
	for i := range entries {
		if err := entries[i].Err; err != nil {
			request.SetResult(indexes[i], struct{}{}, classifyError(err, true))
		}
	}
	if enablesReceive {
		c.wake()
	}
	return nil
}

func classifyError(err error, isEntry bool) error {
	class := apierror.Class{Kind: apierror.Transient, IsEntry: isEntry}
	if errors.Is(err, ErrLeaseLost) {
		class.Kind = apierror.LeaseLost
	} else if stream.IsPermanent(err) {
		class.Kind = apierror.InvalidRequest
	}
	return apierror.Wrap(err, class)
}
