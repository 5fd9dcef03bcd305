package tracker

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/failure"
)

// Ref is a versioned reference to an entry. Carrying makes a newer reference to the same entry, so it can be repeated,
// as a select in a loop does, and yet a stale Done(nil) cannot acknowledge what went on downstream.
type Ref struct {
	slab       *slab // nil for an item that user code has created
	index      uint32
	generation uint32
}

func (r Ref) getGeneration() *atomic.Uint32 { return &r.slab.generations[r.index] }

// setState reports whether the entry was still held.
func (r Ref) setState(final state) bool { return r.slab.setStates(r.index, r.index+1, final) == 1 }

// Carry returns the reference that succeeds r.
func (r Ref) Carry() Ref {
	if r.slab != nil {
		r.getGeneration().CompareAndSwap(r.generation, r.generation+1)
		r.generation++
	}
	return r
}

// Join returns the reference that succeeds all of refs.
func Join(refs []Ref) Ref {
	joined := newSlab(nil, nil)
	for _, ref := range refs {
		if ref.slab != nil {
			joined.tracker, joined.members = ref.slab.tracker, append(joined.members, ref.Carry())
		}
	}
	if joined.members == nil {
		return Ref{}
	}
	return Ref{slab: joined}
}

// IsReclaimed reports whether the lease of the item that Track returned r for has ended, so that it was taken back.
func (r Ref) IsReclaimed() bool { return r.slab.lease != nil && r.slab.getState(r.index) == reclaimed }

// MarkDelivered records that user code has received the item that Track returned r for.
func (r Ref) MarkDelivered() {
	if lease := r.slab.lease; lease != nil {
		lease.isDelivered.Store(true)
	}
}

// finishLocal is the fast path for an item of a local source that has succeeded, and whose handle needs no settlement. It
// reports false, and has no effect, for any other item and for one that already has a final state.
func (r Ref) finishLocal(final state) bool {
	if _, isLocal := r.slab.handle.(*ack.Local); !isLocal || !r.setState(final) {
		return false
	}
	r.slab.addEnded(1)
	return true
}

// Settle settles the item. value is given for the sake of a partial error.
func Settle[T any](r Ref, value T, err error) {
	if r.slab == nil {
		return
	}
	isStale := r.generation < r.getGeneration().Load()
	if isStale && (err == nil || failure.Classify(err).Discard || failure.FindPartial(err) != nil) {
		return
	}
	if err != nil || !r.finishLocal(settled) {
		settleEntries(r, value, err)
	}
}

func settleEntries[T any](r Ref, value T, err error) {
	var taken takenEntries
	if taken.take(r, settled); taken.handle == nil {
		return
	}
	defer taken.end() // after the settlement, so that the stage cannot end during it
	t := r.slab.tracker
	if err == nil {
		t.invoker.RecordSuccess(taken.handle)
		ack.Settle(taken.handle, ack.Done)
		return
	}
	cause := call.InCallback
	if r.generation > 0 || r.slab.members != nil {
		ack.Seal(taken.handle)
		cause = call.AfterCarry
	}
	call.Finish(t.invoker, taken.handle, value, err, cause)
	if t.OnInputAbandoned != nil && t.stage.Lifecycle.IsInputAbandoned() {
		t.OnInputAbandoned()
	}
}

// GetContext returns a context like a callback's for the item.
func (r Ref) GetContext() context.Context {
	switch s := r.slab; {
	case s == nil:
		return context.Background()
	case s.lease != nil:
		return s.lease.ctx
	}
	contexts := r.slab.appendContexts(nil)
	if len(contexts) == 0 {
		return r.slab.tracker.stage.Pipeline.WorkContext
	}
	var messages []*ack.Message
	seen := map[*ack.Message]bool{}
	for _, ctx := range contexts {
		for _, message := range ctx.GetScope().Messages {
			if !seen[message] {
				seen[message], messages = true, append(messages, message)
			}
		}
	}
	return call.NewDetachedContext(contexts[0], messages)
}

func (s *slab) appendContexts(contexts []*call.Context) []*call.Context {
	for _, member := range s.members {
		contexts = member.slab.appendContexts(contexts)
	}
	if s.lease != nil {
		contexts = append(contexts, s.lease.ctx)
	}
	return contexts
}
