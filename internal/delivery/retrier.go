package delivery

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/suspension"
)

// retryState is shared by the retriers of one pipeline, because an item can fail in one stage and then in another. Its lock
// guards all of them, with their retries and tenants. No success takes it while its stage is clean.
type retryState struct {
	mu          sync.Mutex
	failedIDs   suspension.Recent[bool] // the messages that have failed in any stage
	retriers    []*Retrier
	afterUnlock []func() // settlements, which can lead back to the lock
}

func getRetryState(p *engine.Pipeline) *retryState {
	p.RetryState.CompareAndSwap(nil, new(retryState))
	return p.RetryState.Load().(*retryState)
}

func (s *retryState) unlock() {
	tasks := s.afterUnlock
	s.afterUnlock = nil
	s.mu.Unlock()
	for _, task := range tasks {
		task()
	}
}

// Retrier handles the failures of one stage: it keeps the stage's health, suspends items, and has them re-enter the graph.
type Retrier struct {
	*retryState
	stage       *engine.Stage
	input       ack.Input // nil if the stage has several
	sources     []*engine.Stage
	maxStreak   int
	isProtected bool
	isClean     atomic.Bool // a success would change nothing
	signal      chan struct{}

	health         probedHealth
	hasTenants     bool
	activeCount    int            // the retries that are waiting or running
	suspendedCount map[reason]int // their messages
	lastFailedAt   time.Time
	lastErr        error
	waitList
}

// probedHealth is the health of a stage or of a tenant in it, with the time of its next probe.
type probedHealth struct {
	*suspension.Health
	probeAt time.Time
}

// NewRetrier returns the retrier of stage. A positive breakerThreshold protects the stage even if its pipeline is not protected.
func NewRetrier(stage *engine.Stage, breakerThreshold int) *Retrier {
	r := &Retrier{
		retryState: getRetryState(stage.Pipeline), stage: stage, input: engine.GetRetryInput(stage), signal: make(chan struct{}, 1),
		maxStreak: pickLimit(suspension.DefaultMaxStreak, breakerThreshold), isProtected: stage.Pipeline.HasOutageProtection || breakerThreshold > 0,
		suspendedCount: map[reason]int{},
		sources:        slices.DeleteFunc(engine.ListUpstream(stage), func(s *engine.Stage) bool { return s.Source == nil }),
	}
	r.health.Health = suspension.NewHealth(r.maxStreak, stage.Properties.KeyExclusive, 0)
	r.isClean.Store(true)
	stage.Metrics.AddReporter(r.amendSnapshot)
	stage.Metrics.AddHealthCheck(r.checkHealth)
	r.mu.Lock()
	defer r.unlock()
	r.retriers = append(r.retriers, r)
	return r
}

// FailedItem is an item that is not done.
type FailedItem struct {
	Item
	// HasValue says that Value is what the stage was given.
	HasValue bool
	// Batch, if not nil, is the batch from which the item was taken after a partial error.
	Batch ack.Handle
	// Tail, if it has a handle, is the later members of the item's run. They re-enter when the item is settled.
	Tail Item
}

// Fail attaches f to the checkpoint at which the item would re-enter, and returns the handle that the caller must settle as not done.
// The decision follows when all parts of that checkpoint are settled. If there is no checkpoint, the attempt counts.
func (r *Retrier) Fail(item FailedItem, f *Failure) ack.Handle {
	canEnter := item.HasValue && r.input != nil && r.input.Accepts(item.Value)
	if item.Tail.Handle != nil {
		rest := &retry{state: r.retryState, retrier: r, input: r.input, isRebuilt: true, failure: &Failure{Stage: r.stage}, health: &r.health}
		rest.setItem(item.Tail)
		r.mu.Lock()
		rest.activate(reasonIsolation)
		r.unlock()
		item.Handle = r.addTail(item.Handle, rest, canEnter)
	}
	if item.Batch != nil && canEnter {
		item.Handle = &ack.Checkpoint{Inner: item.Handle, Input: r.input, Value: item.Value, IsBatch: true}
	}
	var (
		checkpoints []*ack.Checkpoint
		uncovered   []ack.Handle
	)
	if f.DueAt.IsZero() && f.Origin.IsShared() {
		checkpoints, uncovered = listCheckpoints(item.Handle, func(c *ack.Checkpoint) bool { return c.IsBatch && canSplit(c) })
		ack.MarkSiblingsFailed(item.Handle)
	}
	if f.isIsolable = checkpoints != nil; !f.isIsolable {
		checkpoints, uncovered = listCheckpoints(item.Handle, func(c *ack.Checkpoint) bool {
			return c.Input == r.input && (c.IsBatch || c.Value != nil || canEnter) && (ack.GetOrigin(c).FromBroker || !f.DueAt.IsZero())
		})
	}
	if checkpoints == nil && canEnter {
		checkpoint := &ack.Checkpoint{Inner: item.Handle, Input: r.input}
		checkpoints, uncovered, item.Handle = []*ack.Checkpoint{checkpoint}, nil, checkpoint
	}

	r.mu.Lock()
	defer r.unlock()
	if checkpoints == nil {
		if f.IsEvidence {
			r.recordFailure(&retry{item: item.Item, failure: f, health: &r.health, messages: listMessages(item.Handle)})
		}
		r.afterUnlock = append(r.afterUnlock, func() { f.Record(item.Handle) })
		return item.Handle
	}
	for _, handle := range uncovered { // an operator has combined them with a batch that is now isolated
		ack.MarkSkipped(handle)
		if ack.GetOrigin(handle).FromLocal {
			r.afterUnlock = append(r.afterUnlock, func() { f.Record(handle) })
		}
	}
	for _, checkpoint := range checkpoints {
		if checkpoint.Value == nil && !checkpoint.IsBatch {
			checkpoint.Value = item.Value
		}
		r.attachFailure(checkpoint, f, item.Batch)
	}
	return item.Handle
}

// attachFailure records f on the checkpoint's retry, which it creates at the first failure. Of several failed parts, only the
// first says something about the stage.
func (r *Retrier) attachFailure(checkpoint *ack.Checkpoint, f *Failure, batch ack.Handle) {
	t, _ := checkpoint.GetRetry().(*retry)
	if t != nil && t.hasFailed {
		if f.Stage == t.failure.Stage && compareFailures(f, t.failure) > 0 {
			t.failure = f
		}
		return
	}
	if t == nil {
		t = &retry{state: r.retryState, retrier: r, input: checkpoint.Input, isRebuilt: checkpoint.IsBatch}
		t.setItem(Item{Value: checkpoint.Value, Handle: checkpoint.Inner})
		t.inherit(batch)
		checkpoint.SetRetry(t)
	} else if t.retrier != r {
		t.deactivate()
		t.retrier, t.history, t.pair = r, suspension.Item{}, nil
	}
	checkpoint.Hold()
	t.hasFailed, t.failure = true, f
	t.endProbe()
	t.selectHealth()
	now, history := time.Now(), &t.history
	if f.DueAt.IsZero() {
		if history.FirstFailedAt.IsZero() {
			history.FirstFailedAt, t.firstSuccessCount = now, r.health.SuccessCount
		}
		if history.IsRetry && t.health.SuccessCount > history.SuccessCount {
			history.RetryCount++
		}
		history.FailedAt, history.SuccessCount, r.lastErr = now, t.health.SuccessCount, f.Err
	}
	if f.IsEvidence {
		r.recordFailure(t)
	}
	r.isClean.Store(false)
}

// recordFailure adds a failed call to the health of the stage, the tenant and the source.
func (r *Retrier) recordFailure(t *retry) {
	first := slices.IndexFunc(t.messages, func(m *Message) bool { return m.GetSource().CanHold })
	if first < 0 || t.failure.Class.Permanent {
		return
	}
	now, m := time.Now(), t.messages[first]
	isFirstIn := func(health *suspension.Health) bool {
		return !t.hasFailedAlone && slices.ContainsFunc(t.messages, func(m *Message) bool { return r.isFirstFailure(m, health) })
	}
	evidence := suspension.Evidence{
		ID: m.getID(), IsAlone: len(t.messages) == 1, IsFirst: isFirstIn(r.health.Health),
		IsRetry: t.history.IsRetry, IsOvertaken: r.health.SuccessCount > t.firstSuccessCount,
	}
	if t.health != &r.health { // the stage's streak counts tenants
		streak, _ := t.health.GetStreak()
		tenantEvidence := evidence
		tenantEvidence.IsFirst, tenantEvidence.IsOvertaken = isFirstIn(t.health.Health), false
		t.health.RecordFailure(now, tenantEvidence)
		t.tenant.GetTenant().update(r, false)
		evidence.IsFirst = evidence.IsFirst && streak == 0
	}
	if r.health.RecordFailure(now, evidence) && !evidence.IsRetry && r.isProtected && t.failure.getAttemptLimit(m) > 0 {
		m.GetSource().recordFirstFailure(m, len(t.messages))
	}
	if evidence.IsAlone {
		t.hasFailedAlone = true
		r.failedIDs.Set(evidence.ID, true)
	}
	r.lastFailedAt = now
	r.isClean.Store(false)
}

// isFirstFailure takes a redelivery that this process does not know to have failed before, unless it is newer than the stage's last
// success. Poison messages that return together are thus no outage. The deliveries of an ordered message may all be due to its predecessors.
func (r *Retrier) isFirstFailure(m *Message, health *suspension.Health) bool {
	if r.health.HasFailed(m.getID()) {
		return false
	}
	lastSuccessTime := r.stage.LastSuccessTime.Load()
	return m.Attempt == 1 || m.sharesAttempts() || health != r.health.Health || r.failedIDs.Get(m.getID()) || lastSuccessTime == 0 ||
		!m.FirstReceivedAt.IsZero() && m.FirstReceivedAt.UnixNano() > lastSuccessTime
}

// RecordSuccess records a call on handle's item. If some members of its batch have failed, succeeded has the others.
func (r *Retrier) RecordSuccess(handle, succeeded ack.Handle) {
	if r.isClean.Load() {
		return
	}
	isPartial := succeeded != nil
	if !isPartial {
		succeeded = handle
	}
	messages, now := ack.ListMessages(succeeded), time.Now()
	r.mu.Lock()
	defer r.unlock()
	wasHealthy := r.health.IsHealthy()
	r.health.RecordSuccess(now, len(messages), func(i int) suspension.ID { return FromHandle(messages[i]).getID() }, isPartial)
	if r.hasTenants {
		r.recordTenantSuccesses(succeeded, now)
	}
	ack.Walk(handle, func(h ack.Handle) bool {
		checkpoint, ok := h.(*ack.Checkpoint)
		if !ok {
			return true
		}
		if t, _ := checkpoint.GetRetry().(*retry); t != nil && t.retrier == r && !t.hasFailed {
			t.recordSuccess()
		}
		return !checkpoint.IsBatch
	})
	if r.awaitsSuccess || !wasHealthy && r.health.IsHealthy() {
		r.wake()
	}
	r.logResumption()
	r.isClean.Store(r.activeCount == 0 && r.health.IsClean() && !r.hasTenants)
}

func (r *Retrier) amendSnapshot(snapshot *engine.StageSnapshot) {
	r.mu.Lock()
	defer r.unlock()
	for reason, count := range r.suspendedCount {
		if count > 0 {
			if snapshot.SuspendReasons == nil {
				snapshot.SuspendReasons = map[string]int{}
			}
			snapshot.SuspendReasons[string(reason)] = count
			snapshot.Suspended += count
		}
	}
}

// maxDownSilence is how long after its last failure a stage that has nothing to retry still counts as down.
const maxDownSilence = time.Minute

func (r *Retrier) checkHealth() error {
	r.mu.Lock()
	defer r.unlock()
	now := time.Now()
	if !r.health.IsDown(now) || r.activeCount == 0 && now.Sub(r.lastFailedAt) > maxDownSilence {
		return nil
	}
	streak, startedAt := r.health.GetStreak()
	return fmt.Errorf("outage for %v: %d messages in a row have failed", now.Sub(startedAt).Round(time.Second), streak)
}
