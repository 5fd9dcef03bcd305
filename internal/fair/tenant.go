package fair

import (
	"cmp"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/deque"
)

const (
	// A message of a tenant that is down waits in the stage for minDeferral, or until half of the bound is reached. It is then
	// deferred for as long as the tenant has been down, but at least that long again.
	minDeferral = 30 * time.Second
	// A tenant that is down starts one new message for each quarter of its downtime, and at least one in maxProbeInterval. Its
	// failed messages are probes too, but they may all be poison.
	maxProbeInterval = time.Minute
	// maxRetryWait is how long a retry waits for its tenant's limit while none of that tenant's items is settled.
	maxRetryWait = 5 * time.Minute
)

type tenant[K comparable, T any] struct {
	delivery.Tenant
	scheduler     *scheduler[K, T]
	key           K
	weight, limit int // a limit of zero is the default

	queue        deque.Queue[queuedItem[T]]
	waitingCount atomic.Int32 // the length of queue
	retries      deque.Queue[*permit[K, T]]

	hasRetries atomic.Bool
	progressAt time.Time

	activeCount, retryingCount, unsettledCount int
	startedCount                               int // in its current turn
	hasTurn, isRemembered                      bool
	wasRetry                                   bool // its last start
	isDown                                     bool
	probeAt                                    time.Time
	// newest is the queued item that was sent last of all, if it arrived while the tenant was down. It waits to be a probe, because
	// the older ones, which keep returning from their broker, may all be poison.
	newest       ack.Handle
	newestSentAt time.Time
}

type queuedItem[T any] struct {
	ack.Item[T]
	suspendedAt time.Time // zero unless its tenant is down
}

func (t *tenant[K, T]) push(item ack.Item[T]) {
	s := t.scheduler
	t.queue.Push(queuedItem[T]{Item: item})
	t.waitingCount.Add(1)
	if s.queuedCount++; t.isDown {
		if sentAt := delivery.GetSendTime(item.Handle); sentAt.After(t.newestSentAt) {
			t.newest, t.newestSentAt = item.Handle, sentAt
		}
		now := time.Now()
		t.setSuspended(t.queue.At(t.queue.Len()-1), now)
		t.deferDue(now)
	}
	t.requestTurn()
}

func (t *tenant[K, T]) pop() ack.Item[T] {
	if t.setSuspended(t.queue.At(0), time.Time{}); t.queue.At(0).Handle == t.newest {
		t.newest = nil
	}
	t.waitingCount.Add(-1)
	if t.scheduler.queuedCount--; t.queue.Len() == 1 {
		delete(t.scheduler.downTenants, t)
	}
	return t.queue.Pop().Item
}

// setSuspended counts a queued item as suspended since the given time, or as not suspended if that is zero.
func (t *tenant[K, T]) setSuspended(item *queuedItem[T], since time.Time) {
	if item.suspendedAt.IsZero() == since.IsZero() {
		return
	}
	delta := -1
	if item.suspendedAt = since; !since.IsZero() {
		delta, t.scheduler.downTenants[t] = +1, struct{}{}
	}
	t.scheduler.suspendedCount += delta
	delivery.AddBlocked(item.Handle, delta)
}

func (t *tenant[K, T]) requestTurn() {
	if !t.hasTurn && t.canStart() {
		t.hasTurn = true
		t.scheduler.turns.Push(t)
	}
}

func (t *tenant[K, T]) canStart() bool {
	return t.activeCount < cmp.Or(t.limit, t.scheduler.defaultLimit) && (t.retries.Len() > 0 || t.canStartQueued())
}

func (t *tenant[K, T]) canStartQueued() bool {
	if t.queue.Len() == 0 || !t.isDown {
		return t.queue.Len() > 0
	}
	now, handle := time.Now(), t.queue.At(0).Handle
	return !now.Before(t.probeAt) || ack.GetOrigin(handle).FromLocal || hasWaitEnded(handle) || t.scheduler.isEnding
}

// startNext starts a retry or a queued item, alternately if there are both.
func (t *tenant[K, T]) startNext() {
	if t.wasRetry = t.retries.Len() > 0 && (!t.wasRetry || !t.canStartQueued()); t.wasRetry {
		t.startRetry()
		return
	}
	if t.isDown {
		t.scheduleProbe(time.Now())
	}
	item, p := t.pop(), &permit[K, T]{tenant: t}
	p.handle = ack.Permit{Inner: item.Handle, Listener: p}
	p.setActive(true)
	t.unsettledCount++
	t.scheduler.output.Put(ack.Item[T]{Value: item.Value, Handle: &p.handle})
}

func (t *tenant[K, T]) startRetry() {
	p := t.retries.Pop()
	if t.hasRetries.Store(t.retries.Len() > 0); t.retries.Len() == 0 {
		delete(t.scheduler.waitingTenants, t)
	}
	p.setRetrying(true)
	for _, start := range p.starts {
		start()
	}
	p.starts = nil
}

// startBlockedRetries lets one retry exceed the limit of a tenant that makes no progress. The items that fill that limit may be
// waiting for it, in a stage that does not say so.
func (s *scheduler[K, T]) startBlockedRetries(now time.Time) {
	for t := range s.waitingTenants {
		if t.retryingCount == 0 && now.Sub(t.progressAt) >= maxRetryWait {
			t.startRetry()
		}
	}
}

func (t *tenant[K, T]) getDowntime(now time.Time) time.Duration {
	return now.Sub(cmp.Or(t.GetDownSince(), now))
}

func (t *tenant[K, T]) scheduleProbe(now time.Time) {
	t.probeAt = now.Add(min(max(t.getDowntime(now)/4, checkInterval), maxProbeInterval))
}

func (t *tenant[K, T]) updateHealth() {
	var suspendedAt time.Time
	if t.isDown = !t.GetDownSince().IsZero(); t.isDown {
		suspendedAt = time.Now()
		t.scheduleProbe(suspendedAt)
	} else {
		delete(t.scheduler.downTenants, t)
	}
	for i := range t.queue.Len() {
		t.setSuspended(t.queue.At(i), suspendedAt)
	}
	t.deferDue(suspendedAt)
}

func (s *scheduler[K, T]) checkDownTenants(now time.Time) {
	for t := range s.downTenants {
		for range t.queue.Len() { // a source that has lost messages may be waiting for them to be settled
			item := t.queue.Pop()
			if !delivery.IsUnavailable(item.Handle) {
				t.queue.Push(item)
				continue
			}
			t.queue.PushFront(item)
			s.stage.Release(t.pop().Handle)
		}
		t.deferDue(now)
		t.requestTurn()
		s.forgetIfIdle(t)
	}
}

// deferDue defers the oldest items of a tenant that is down, except one that can be a probe.
func (t *tenant[K, T]) deferDue(now time.Time) {
	for t.isDown && t.queue.Len() > 0 && (t.queue.Len() > 1 || now.Before(t.probeAt)) {
		first := t.queue.At(0)
		awaitsProbe := t.queue.Len() == 1 || first.Handle == t.newest
		isDue := now.Sub(first.suspendedAt) >= minDeferral && !awaitsProbe || delivery.IsNearBound(first.Handle)
		if !isDue || !delivery.CanDefer(first.Handle) || hasWaitEnded(first.Handle) {
			return
		}
		t.deferFirst(now)
	}
}

func (t *tenant[K, T]) deferFirst(now time.Time) {
	handle, delay := t.pop().Handle, time.Duration(0)
	if t.isDown {
		delay = max(t.getDowntime(now), minDeferral)
		delay = min(delay/2+rand.N(delay), delivery.GetTenantWaitEnd(handle).Sub(now))
	}
	delivery.Defer(t.scheduler.stage, handle, now.Add(max(delay, 0)))
}

func hasWaitEnded(handle ack.Handle) bool {
	return !delivery.GetTenantWaitEnd(handle).After(time.Now())
}

// returnQueued keeps only the items that a release would lose or dead-letter. Deferring the others spends none of their receives.
func (t *tenant[K, T]) returnQueued() {
	s, now := t.scheduler, time.Now()
	for range t.queue.Len() {
		switch handle := t.queue.At(0).Handle; {
		case s.stage.Lifecycle.IsHalted() || ack.CanRequeue(handle) && !delivery.CanDefer(handle) && s.isEnding:
			s.stage.Release(t.pop().Handle)
		case !ack.GetOrigin(handle).FromLocal && (ack.CanRequeue(handle) || t.isDown):
			t.deferFirst(now)
		default:
			t.queue.Push(t.queue.Pop())
		}
	}
	t.requestTurn()
}
