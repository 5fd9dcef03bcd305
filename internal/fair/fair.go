// Package fair implements stages.FairBy: it queues items by tenant, and emits them in turns.
package fair

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// maxReadCount bounds the items that are read between two checks of what has been settled.
	maxReadCount = 64
	// maxRemembered bounds the idle tenants that are kept because their last calls have failed.
	maxRemembered = 10_000
	// maxReported is the number of tenants in a snapshot.
	maxReported = 5
	// checkInterval is how often the tenants that are down, and the number of workers, are checked.
	checkInterval = time.Second
)

// Config describes the tenants. GetWeight and GetLimit may be nil, and a result below 1 selects the default.
type Config[K comparable, T any] struct {
	GetKey              func(T) K
	GetWeight, GetLimit func(K) int
}

// scheduler is the stage's loop. Only its goroutine changes a tenant. Later stages reach it through events.
type scheduler[K comparable, T any] struct {
	Config[K, T]
	invoker *call.Invoker
	stage   *engine.Stage
	input   *engine.Reader[T]
	output  *engine.Edge[T]

	turns          deque.Queue[*tenant[K, T]] // those that may have something to start
	downTenants    map[*tenant[K, T]]struct{} // those that are down and have queued items
	waitingTenants map[*tenant[K, T]]struct{} // those with retries that wait for their limit
	remembered     deque.Queue[*tenant[K, T]]
	queuedCount    int
	suspendedCount int // of the queued items
	defaultLimit   int
	checkAt        time.Time
	isEnding       bool
	handled        []event[K, T]

	tenantsMu sync.Mutex
	tenants   map[K]*tenant[K, T] // the loop reads it without the lock

	mu       sync.Mutex
	events   []event[K, T]
	isClosed bool
}

// Run has stage pass on the items of in, and returns its output.
func Run[K comparable, T any](stage *operator.Stage, in *operator.Input[T], config Config[K, T]) stream.Stream[T] {
	invoker, input := (*call.Invoker)(stage), (*engine.Reader[T])(in)
	output := engine.AddOutput[T](invoker.GetStage())
	s := &scheduler[K, T]{
		Config: config, invoker: invoker, stage: invoker.GetStage(), input: input, output: output,
		tenants: map[K]*tenant[K, T]{}, downTenants: map[*tenant[K, T]]struct{}{}, waitingTenants: map[*tenant[K, T]]struct{}{},
	}
	s.stage.Hints.ReadsAhead = true
	output.Properties.BlocksSuccessors, output.Properties.CountsTowardPrefetch = true, false
	s.stage.Metrics.AddReporter(s.amendSnapshot)
	invoker.StartLoop(s.run)
	return stream.Stream[T](output.GetStream())
}

func (s *scheduler[K, T]) run() {
	for {
		hasProgress := s.handleEvents()
		if now := time.Now(); !now.Before(s.checkAt) {
			s.defaultLimit, s.checkAt = engine.ComputeTenantLimit(s.stage), now.Add(checkInterval)
			s.checkDownTenants(now)
			s.startBlockedRetries(now)
		}
		hasProgress = s.read() || hasProgress
		if s.stage.Lifecycle.IsDraining() && (hasProgress || !s.isEnding) || s.stage.Lifecycle.IsHalted() || s.input.IsEnded() && len(s.downTenants) > 0 {
			s.returnQueued()
		}
		if s.emit() || hasProgress {
			continue
		}
		if s.queuedCount == 0 && s.input.IsEnded() {
			s.close()
			return
		}
		var deadline time.Time
		if len(s.downTenants)+len(s.waitingTenants) > 0 {
			deadline = s.checkAt
		}
		s.invoker.GetWaiter().Wait(s.stage, deadline)
	}
}

// read takes items until the bound is reached. Those of tenants that are down have a bound of their own.
func (s *scheduler[K, T]) read() (hasProgress bool) {
	bound := s.stage.Pipeline.SuspensionBound
	for i := 0; i < maxReadCount && s.queuedCount-min(s.suspendedCount, bound) < bound; i++ {
		item := s.input.Poll()
		if item == nil {
			break
		}
		hasProgress = true
		if t, ok := call.Apply(s.invoker, item, s.getTenant); ok {
			t.push(*item)
		}
	}
	return hasProgress
}

func (s *scheduler[K, T]) getTenant(value T) *tenant[K, T] {
	key := argument.RequireValidKey(s.GetKey(value))
	if t := s.tenants[key]; t != nil {
		return t
	}
	t := &tenant[K, T]{scheduler: s, key: key, weight: 1}
	if s.GetWeight != nil {
		t.weight = max(s.GetWeight(key), 1)
	}
	if s.GetLimit != nil {
		t.limit = max(s.GetLimit(key), 0)
	}
	t.OnChange = func() { s.post(event[K, T]{kind: healthChanged, tenant: t}) }
	s.tenantsMu.Lock()
	defer s.tenantsMu.Unlock()
	s.tenants[key] = t
	return t
}

// emit gives each tenant as many starts as its weight, in turn, while the next stage has capacity. It never blocks, because the
// stage must keep reading to find the messages of other tenants.
func (s *scheduler[K, T]) emit() (hasProgress bool) {
	for s.turns.Len() > 0 {
		t := *s.turns.At(0)
		if !t.canStart() {
			s.turns.Pop()
			t.hasTurn, t.startedCount = false, 0
			continue
		}
		if !s.output.HasCapacity() {
			break
		}
		t.startNext()
		if hasProgress, t.startedCount = true, t.startedCount+1; t.startedCount >= t.weight {
			t.startedCount = 0
			s.turns.Push(s.turns.Pop())
		}
	}
	return hasProgress
}

// returnQueued gives up the queued items that a stop, or the end of the input, leaves no time for.
func (s *scheduler[K, T]) returnQueued() {
	s.isEnding = s.stage.Lifecycle.IsDraining()
	if s.queuedCount == 0 {
		return
	}
	for _, t := range s.tenants {
		if t.queue.Len() > 0 && (s.isEnding || t.isDown) {
			t.returnQueued()
		}
	}
}

// forgetIfIdle keeps an idle tenant only if it has recently failed, since its deferred messages will come back.
func (s *scheduler[K, T]) forgetIfIdle(t *tenant[K, T]) {
	switch {
	case t.queue.Len() > 0 || t.unsettledCount > 0 || t.isRemembered:
	case !t.HasRecentFailure():
		s.forget(t)
	default:
		t.isRemembered = true
		if s.remembered.Push(t); s.remembered.Len() > maxRemembered {
			oldest := s.remembered.Pop()
			if oldest.isRemembered = false; oldest.queue.Len() == 0 && oldest.unsettledCount == 0 {
				s.forget(oldest)
			}
		}
	}
}

func (s *scheduler[K, T]) forget(t *tenant[K, T]) {
	s.tenantsMu.Lock()
	defer s.tenantsMu.Unlock()
	if s.tenants[t.key] == t {
		delete(s.tenants, t.key)
	}
}

// amendSnapshot lists the tenants that are down, and then those that have the most items waiting.
func (s *scheduler[K, T]) amendSnapshot(snapshot *engine.StageSnapshot) {
	type entry struct {
		engine.TenantSnapshot
		key K
	}
	var entries []entry
	s.tenantsMu.Lock()
	for key, t := range s.tenants {
		e := entry{engine.TenantSnapshot{Waiting: int(t.waitingCount.Load())}, key}
		if since := t.GetDownSince(); !since.IsZero() {
			e.DownFor = max(time.Since(since), 1)
		}
		if snapshot.Holding += e.Waiting; e.Waiting > 0 || e.DownFor > 0 {
			entries = append(entries, e)
		}
	}
	s.tenantsMu.Unlock()
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(min(b.DownFor, 1), min(a.DownFor, 1)), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.DownFor, a.DownFor))
	})
	for _, e := range entries[:min(len(entries), maxReported)] {
		e.Name = fmt.Sprint(e.key)
		snapshot.Tenants = append(snapshot.Tenants, e.TenantSnapshot)
	}
}
