package batch

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/congestion"
)

// ErrClosed is the result of an entry that is added after [Batcher.Close] has returned.
var ErrClosed = errors.New("the batcher is closed")

const (
	// never is the maximum time on a batcher's clock.
	never = time.Duration(math.MaxInt64)
	// requestOverhead and entryOverhead approximate the bytes of headers, ids and receipt handles.
	requestOverhead = 1024
	entryOverhead   = 256
)

// Batcher sends entries in batches, in the order in which they were added, except that retries go first. It has up to two
// goroutines for each request in flight, and one timer. The request rate follows throttling, and the bytes in flight,
// the request size and the timeouts follow the throughput.
//
// Adding never blocks, so the owner must bound what it adds. A Batcher is safe for concurrent use.
type Batcher[E, R any] struct {
	config        Config[E, R]
	ctx           context.Context
	cancel        context.CancelCauseFunc
	stopAfterFunc func() bool
	epoch         time.Time // the batcher's clock is the time since epoch

	mu             sync.Mutex
	idleCond       sync.Cond
	workers        sync.WaitGroup // used only under mu, so that Go never races with Wait
	backlog        backlog[E]
	pacer          congestion.Pacer
	window         congestion.Window
	maxBytes       int // the server's limit on a request
	inFlightCount  int
	spareWorkers   []chan<- activeBatch[E] // the inboxes of workers without a batch; at most inFlightCount
	lingerDisabled bool
	lastUnitID     uint64
	timer          *time.Timer
	timerDeadline  time.Duration
}

// activeBatch is a batch that counts toward the limits on requests in flight.
type activeBatch[E any] struct {
	entries []entry[E]
	size    int
	timeout time.Duration
}

// New returns a batcher whose requests run under ctx. When ctx ends, every remaining entry fails with its cause.
func New[E, R any](ctx context.Context, config Config[E, R]) *Batcher[E, R] {
	b := &Batcher[E, R]{config: config.applyDefaults(), epoch: time.Now(), timerDeadline: never}
	b.backlog.maxEntries, b.maxBytes = b.config.MaxEntries, b.config.MaxBytes
	b.idleCond.L = &b.mu
	b.ctx, b.cancel = context.WithCancelCause(ctx)
	b.stopAfterFunc = context.AfterFunc(b.ctx, b.Flush)
	return b
}

// Add adds entries with the configured linger time.
func (b *Batcher[E, R]) Add(entries ...E) { b.AddWithLinger(b.config.Linger, entries...) }

// AddImmediate adds entries that do not linger. Entries that are lingering join their batch.
func (b *Batcher[E, R]) AddImmediate(entries ...E) { b.AddWithLinger(0, entries...) }

// AddWithLinger adds entries that wait at most linger for their batch to fill.
func (b *Batcher[E, R]) AddWithLinger(linger time.Duration, entries ...E) {
	now := b.getTime()
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range entries {
		b.addUnit(entries[i:i+1], now, linger)
	}
	b.dispatch(now)
}

// AddUnits is like AddWithLinger, but each unit is sent in one request, as are those of its entries that are retried.
// A unit must fit in one request.
func (b *Batcher[E, R]) AddUnits(linger time.Duration, units ...[]E) {
	now := b.getTime()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, unit := range units {
		b.addUnit(unit, now, linger)
	}
	b.dispatch(now)
}

func (b *Batcher[E, R]) addUnit(unit []E, now, linger time.Duration) {
	b.lastUnitID++
	for _, value := range unit {
		e := entry[E]{value: value, unitID: b.lastUnitID, lingerUntil: now + min(linger, never-1-now)}
		if b.config.GetSize != nil {
			e.size = b.config.GetSize(value)
		}
		b.backlog.addEntry(e)
	}
}

// Flush ends the linger time of the entries added so far. It does not block.
func (b *Batcher[E, R]) Flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.backlog.flush()
	b.dispatch(b.getTime())
}

// DisableLinger is like Flush, but also applies to all later entries.
func (b *Batcher[E, R]) DisableLinger() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lingerDisabled = true
	b.dispatch(b.getTime())
}

// WaitUntilIdle blocks until no entry remains, every call of OnDone has returned, and every goroutine has exited.
func (b *Batcher[E, R]) WaitUntilIdle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.isIdle() {
		b.idleCond.Wait()
	}
	b.workers.Wait() // a worker does not acquire mu after it has released its last batch
}

// Close disables linger and waits until the batcher is idle, which includes entries added meanwhile. It leaves no
// goroutine or timer. To abort it, cancel the batcher's context.
func (b *Batcher[E, R]) Close() {
	b.DisableLinger()
	b.WaitUntilIdle()
	b.stopAfterFunc()
	b.cancel(ErrClosed)
	b.Flush() // for an entry that was added just before the cancellation
	b.WaitUntilIdle()
}

func (b *Batcher[E, R]) getTime() time.Duration { return time.Since(b.epoch) }

func (b *Batcher[E, R]) isIdle() bool { return b.inFlightCount == 0 && b.backlog.isEmpty() }

// dispatch starts every request that may start, and sets the timer for the next one.
func (b *Batcher[E, R]) dispatch(now time.Duration) {
	for {
		batch, retryAt := b.acquireBatch(now)
		if batch.entries == nil {
			b.updateTimer(retryAt, now)
			return
		}
		if len(b.spareWorkers) > 0 {
			b.resumeSpareWorker(batch)
		} else {
			b.workers.Go(func() { b.runWorker(batch) })
		}
	}
}

// resumeSpareWorker passes batch to the worker that ran last. An empty batch ends that worker.
func (b *Batcher[E, R]) resumeSpareWorker(batch activeBatch[E]) {
	lastIndex := len(b.spareWorkers) - 1
	b.spareWorkers[lastIndex] <- batch
	b.spareWorkers = b.spareWorkers[:lastIndex]
}

// acquireBatch returns a batch that may be sent now. Otherwise it returns when to call it again, which is never if
// only a new entry or the end of a request can change the result.
func (b *Batcher[E, R]) acquireBatch(now time.Duration) (batch activeBatch[E], retryAt time.Duration) {
	if b.inFlightCount == b.config.MaxInFlight || b.backlog.isEmpty() {
		return batch, never
	}
	maxBytes := min(b.maxBytes, b.window.GetLimit())
	if b.ctx.Err() != nil {
		// The entries fail without a request, so no delay applies.
		batch.entries = b.backlog.takeBatch(never, maxBytes, true)
	} else if !b.window.HasCapacity() {
		return batch, never
	} else if delay := b.pacer.GetDelay(b.epoch.Add(now)); delay > 0 {
		return batch, now + delay
	} else {
		batch.entries = b.backlog.takeBatch(now, maxBytes, b.lingerDisabled || b.config.SkipLingerWhenIdle && b.inFlightCount == 0)
	}
	if batch.entries == nil {
		return batch, b.backlog.getNextBatchTime()
	}
	batch.size = requestOverhead
	for i := range batch.entries {
		batch.size += entryOverhead + batch.entries[i].size
	}
	batch.timeout = b.config.Timeout + b.window.Acquire(batch.size)
	b.pacer.RecordStart(b.epoch.Add(now))
	b.inFlightCount++
	return batch, never
}

// releaseBatch records the result of a batch, and schedules its retries.
func (b *Batcher[E, R]) releaseBatch(batch activeBatch[E], result attemptResult[E], now time.Duration) {
	b.inFlightCount--
	switch {
	case result.timedOut:
		b.window.RecordTimeout(batch.size)
	case result.succeeded:
		b.window.RecordSuccess(batch.size, result.elapsed)
	default:
		b.window.Release(batch.size)
	}
	if result.succeeded || result.throttled {
		b.pacer.RecordResult(b.epoch.Add(now), result.throttled)
	}
	b.backlog.scheduleRetries(result.retries, now, b.config.Backoff, b.config.Linger)
}

// updateTimer keeps an earlier deadline. Under load, batches fill long before their linger time ends, and one spurious
// wake-up costs less than a reset for each batch.
func (b *Batcher[E, R]) updateTimer(deadline, now time.Duration) {
	switch {
	case b.isIdle():
		if b.timerDeadline != never {
			b.timer.Stop()
			b.timerDeadline = never
		}
		b.idleCond.Broadcast()
	case deadline >= b.timerDeadline:
	case b.timer == nil:
		b.timerDeadline, b.timer = deadline, time.AfterFunc(deadline-now, b.onTimer)
	default:
		b.timerDeadline = deadline
		b.timer.Reset(deadline - now)
	}
}

func (b *Batcher[E, R]) onTimer() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timerDeadline = never
	b.dispatch(b.getTime())
}

// runWorker sends batches. While other requests are in flight it waits for more, because a new goroutine spends much
// of a call growing its stack.
func (b *Batcher[E, R]) runWorker(batch activeBatch[E]) {
	var request Request[E, R]
	inbox := make(chan activeBatch[E], 1)
	for batch.entries != nil {
		result := b.attemptBatch(&request, batch.entries, batch.timeout)

		b.mu.Lock()
		now := b.getTime()
		b.releaseBatch(batch, result, now)
		batch, _ = b.acquireBatch(now)
		if b.dispatch(now); batch.entries == nil {
			b.spareWorkers = append(b.spareWorkers, inbox)
		}
		for len(b.spareWorkers) > b.inFlightCount {
			b.resumeSpareWorker(activeBatch[E]{})
		}
		b.mu.Unlock()
		if batch.entries == nil {
			request.reset(nil) // its entries would stay alive
			batch = <-inbox
		}
	}
}
