package lease

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/health"
)

// The operations whose health a table reports.
const opDelete, opChange = "delete", "change"

// Request is one batched call for some leases.
type Request = batch.Request[*Lease, struct{}]

// Config describes a [Table].
type Config struct {
	// Delete removes messages from the broker. Change applies each lease's [Lease.GetChange]. Package apierror classifies their errors.
	Delete, Change batch.Call[*Lease, struct{}]

	Reporter *health.Reporter
	Counters *Counters
	Budget   *ByteBudget
	// Draining ends when the source starts to shut down.
	Draining context.Context
	// Notify is called when a change in the table may let the source receive again. It must not block.
	Notify func()

	// IsOrdered says that the broker withholds a group's later messages until the earlier ones are deleted.
	IsOrdered bool
	// HasDuplicates says that the broker can deliver a message again while its lease is valid.
	HasDuplicates bool
	// Precision is the unit of the broker's timeouts.
	Precision time.Duration
	// MaxDuration, if positive, is the broker's limit on the time from a receive to the end of a timeout. A release that the
	// broker rejects is then repeated with shorter delays, since servers differ in where that time starts.
	MaxDuration time.Duration
	// MaxWaitTime is the longest time for which a receive can stay open.
	MaxWaitTime time.Duration
	// DeletePermission is named in the error about denied deletes.
	DeletePermission string

	Visibility, MaxLease, DeleteLinger time.Duration
	DeleteBatchSize, ChangeBatchSize   int
	// MaxDeleteCalls and MaxChangeCalls limit the calls in flight, as batch.Config.MaxInFlight does.
	MaxDeleteCalls, MaxChangeCalls int

	// OnChangeDenied, if set, is called when the broker denies a change.
	OnChangeDenied func(error)
	// OnFailure, if set, is called for each failed message. It must not block.
	OnFailure func()
	// OnDelete, if set, is called with each delete's result, on a new goroutine.
	OnDelete func(*Lease, error)
}

// Counters are a table's metrics. InFlight is the current number of leases, and the others are cumulative.
type Counters struct {
	InFlight                                                                 atomic.Int64
	Deleted, FailedDeletes, Extended, Lost, Released, Deferred, DeadLettered atomic.Int64
}

// Table holds every lease of one source. One schedule drives all their extensions.
type Table struct {
	Config
	ctx              context.Context
	deletes          *batch.Batcher[*Lease, struct{}]
	changes          *batch.Batcher[*Lease, struct{}]
	scheduler, hooks errgroup.Group
	scheduleChanged  chan struct{}
	closing          chan struct{}
	stopScheduler    context.CancelFunc
	areChangesDenied atomic.Bool
	leaseCount       atomic.Int64 // its part of Counters.InFlight, which tables can share
	doneHook         atomic.Pointer[func()]
	deleteRoundTrip  atomic.Int64
	deleteDenial     atomic.Pointer[denial]

	mu               sync.Mutex
	schedule         schedule
	nextCheckAt      time.Time         // when the scheduler's timer fires; zero if it is not set
	leasesByID       map[string]*Lease // the latest delivery of each message, with HasDuplicates
	processingCount  int
	pollState        PollState
	deferredReleases []*Lease
	redeliveries     redeliveryIndex
	groupLockedUntil time.Time
	receivesEnded    bool
	isClosed         bool
}

// NewTable returns a table whose calls run under ctx. It must be closed.
func NewTable(ctx context.Context, config Config) *Table {
	t := &Table{
		Config: config, ctx: ctx, scheduleChanged: make(chan struct{}, 1), closing: make(chan struct{}),
		leasesByID: map[string]*Lease{}, redeliveries: redeliveryIndex{},
	}
	t.deletes = batch.New(ctx, batch.Config[*Lease, struct{}]{
		Call:        t.sendDeletes,
		OnDone:      t.finishDelete,
		ShouldRetry: t.shouldRetryDelete,
		MaxEntries:  t.DeleteBatchSize,
		Linger:      t.DeleteLinger,
		Backoff:     deleteBackoff,
		MaxInFlight: t.MaxDeleteCalls,
	})
	t.changes = batch.New(ctx, batch.Config[*Lease, struct{}]{
		Call:          t.sendChanges,
		MaxEntries:    t.ChangeBatchSize,
		MaxInFlight:   t.MaxChangeCalls,
		BeforeAttempt: t.checkChangeIsNeeded,
		OnDone:        t.finishChange,
		ShouldRetry:   t.shouldRetryChange,
		Linger:        minLinger,
		Timeout:       computeChangeTimeout(t.Visibility),
		Backoff:       backoff.Policy{Base: 25 * time.Millisecond, Max: min(time.Second, computeExtensionMargin(t.Visibility)/4)},
	})
	var schedulerCtx context.Context
	schedulerCtx, t.stopScheduler = context.WithCancel(context.WithoutCancel(ctx))
	t.scheduler.Go(func() error { t.runScheduler(schedulerCtx); return nil })
	return t
}

// AreChangesDenied reports whether a change was denied and none has succeeded since.
func (t *Table) AreChangesDenied() bool { return t.areChangesDenied.Load() }

// Open starts the leases of one response. If they may already have expired, it extends them and waits for the result,
// so that the pipeline does not start a message that another consumer has received.
func (t *Table) Open(leases []*Lease, timing ReceiveTiming) {
	now := time.Now()
	term := computeInitialTerm(timing, now)
	deadline := now.Add(t.limitTimeout(t.MaxLease, timing.SentAt, now))
	var confirmations []<-chan error

	t.mu.Lock()
	t.processingCount += len(leases)
	t.leaseCount.Add(int64(len(leases)))
	t.Counters.InFlight.Add(int64(len(leases)))
	for _, l := range leases {
		l.table, l.requestedAt, l.deadline = t, timing.SentAt, deadline
		t.indexLease(l)
		t.setExpiry(l, term.expiry, term.extendAt)
		if term.needsConfirmation {
			confirmations = append(confirmations, t.requestChange(l, &visibilityChange{timeout: t.Visibility}))
		}
	}
	t.mu.Unlock()

	if confirmations != nil {
		t.changes.Flush()
		t.waitForConfirmations(confirmations)
	}
}

// waitForConfirmations waits for one call's timeout at most. After that the estimated expiry applies, because
// waiting out a failure of visibility calls would let leases expire that are almost certainly valid.
func (t *Table) waitForConfirmations(confirmations []<-chan error) {
	timeout := time.After(computeChangeTimeout(t.Visibility))
	for _, confirmation := range confirmations {
		select {
		case <-confirmation: //nolint:errcheck // a rejection has marked the lease as lost
		case <-timeout:
			return
		}
	}
}

// CountUnsettled returns the number of leases that have no outcome yet.
func (t *Table) CountUnsettled() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.processingCount
}

// SetDoneHook has hook called after each message is settled as done, until it is set to nil.
func (t *Table) SetDoneHook(hook *func()) { t.doneHook.Store(hook) }

func (t *Table) callDoneHook() {
	if hook := t.doneHook.Load(); hook != nil {
		(*hook)()
	}
}

// CountSettling returns the number of leases that have an outcome, and still count toward the limits.
func (t *Table) CountSettling() int { return max(0, int(t.leaseCount.Load())-t.CountUnsettled()) }

// endLease removes a lease that needs no further call. The caller holds the lock.
func (t *Table) endLease(l *Lease) {
	t.markEnded(l)
	t.releaseCapacity(l)
}

// releaseCapacity stops counting a message toward MaxInFlight and MaxBytes.
func (t *Table) releaseCapacity(l *Lease) {
	t.Budget.Release(l.Size)
	t.leaseCount.Add(-1)
	t.Counters.InFlight.Add(-1)
	t.Notify()
}

// MarkReceivesEnded records that the source has no receive in flight and will start none, and sends the releases
// that were deferred until then.
func (t *Table) MarkReceivesEnded() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.receivesEnded = true
	for _, l := range t.deferredReleases {
		t.releaseLease(l, l.pendingChange.timeout)
	}
	t.deferredReleases = nil
}

// Close waits for the pending deletes and releases, or until the table's context ends. The lease of a message that is
// still in the pipeline is left to expire, since its callback may be running. Close returns an error if every delete
// has been denied.
func (t *Table) Close() error {
	t.mu.Lock()
	t.isClosed = true
	t.mu.Unlock()
	close(t.closing)
	t.deletes.Close()
	t.stopScheduler()
	_ = t.scheduler.Wait()
	t.changes.Close()
	t.waitForHooks()
	return t.GetFatalDeleteError(0)
}

func (t *Table) waitForHooks() {
	returned := make(chan struct{})
	go func() {
		_ = t.hooks.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-t.ctx.Done():
		select {
		case <-returned:
		case <-time.After(minLinger):
			t.Reporter.Log.Error("abandoned a delete hook that did not return")
		}
	}
}
