// Package tracker records the items that user code holds, in a Via or from ToChan. It settles each of them once, however
// the code behaves, and takes back those that it leaks.
package tracker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/wakeup"
)

var errSentTwice = errors.New("one item was sent twice: to make several items of one, use stages.FlatMap or stages.Tee")

// Tracker is the registry of one stage's items.
type Tracker struct {
	// OnInputAbandoned, if not nil, is called when a settlement has ended the run, before that settlement returns.
	OnInputAbandoned func()

	invoker     *call.Invoker
	stage       *engine.Stage
	localHandle *ack.Local // for items that user code creates without an input
	reclaimed   chan struct{}
	ended       chan struct{}

	nextRefs []Ref // for each local source, the first unused entry of its newest slab

	mu    sync.Mutex
	slabs map[*slab]struct{} // those with an entry that has not ended
}

// New returns the tracker for the invoker's stage.
func New(invoker *call.Invoker) *Tracker {
	stage := invoker.GetStage()
	stage.Hints.ManualAck = true
	t := &Tracker{invoker: invoker, stage: stage, localHandle: engine.NewLocalHandle(stage), ended: make(chan struct{}, 1), slabs: map[*slab]struct{}{}}
	if stage.Properties.FromBroker {
		t.reclaimed = make(chan struct{}, 1)
	}
	return t
}

// GetReclaimed signals when an item was taken back at the end of its lease. If that is the item that the stage is still
// offering, it must stop: another consumer may have the message by now.
func (t *Tracker) GetReclaimed() <-chan struct{} { return t.reclaimed }

// GetEnded signals when an item has been settled, passed on or taken back. Only the goroutine that calls Track may use it.
func (t *Tracker) GetEnded() <-chan struct{} { return t.ended }

// Track records that handle's item goes to user code. One goroutine calls it, and calls CloseInput after the last item.
func (t *Tracker) Track(handle ack.Handle) Ref {
	if local, ok := handle.(*ack.Local); ok {
		return t.trackLocal(local)
	}
	ref := t.addSlab(newSlab(t, handle))
	if t.reclaimed != nil && ack.GetOrigin(handle).FromBroker {
		t.watchLease(ref)
	}
	return ref
}

func (t *Tracker) trackLocal(local *ack.Local) Ref {
	for i := range t.nextRefs {
		if ref := t.nextRefs[i]; ref.slab.handle.(*ack.Local) == local {
			if t.nextRefs[i].index++; ref.index == localSlabSize-1 {
				t.nextRefs = slices.Delete(t.nextRefs, i, i+1)
			}
			return ref
		}
	}
	t.nextRefs = append(t.nextRefs, t.addSlab(&slab{tracker: t, handle: local, generations: make([]atomic.Uint32, localSlabSize)}))
	return t.trackLocal(local)
}

// addSlab returns the reference to the first entry of s.
func (t *Tracker) addSlab(s *slab) Ref {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.slabs[s] = struct{}{}
	return Ref{slab: s}
}

func (t *Tracker) watchLease(ref Ref) {
	lease, handle := new(entryLease), ref.slab.handle
	lease.ctx, lease.freeContext = t.invoker.NewItemContext(handle)
	ref.slab.lease = lease
	lease.watcher.Start(lease.ctx.GetScope().Lease, func(cause error) {
		var taken takenEntries
		if taken.take(ref, reclaimed); taken.handle == nil {
			return
		}
		defer taken.end()
		wakeup.Send(t.reclaimed)
		if lease.isDelivered.Load() && !lease.hasLostMessage() {
			call.Finish(t.invoker, handle, struct{}{}, fmt.Errorf("leak: an item was neither settled with Done nor sent on before its lease ended: %w", cause), call.InOperator)
			return
		}
		ack.MarkSkipped(handle)
		t.stage.Release(handle)
	})
}

// entryLease is the part of a slab that only a broker's item has.
type entryLease struct {
	ctx         *call.Context
	freeContext func()
	watcher     ack.Watcher
	isDelivered atomic.Bool
}

func (l *entryLease) hasLostMessage() bool {
	for _, message := range l.ctx.GetScope().Messages {
		if delivery.FromHandle(message).IsLost() {
			return true
		}
	}
	return false
}

// CloseInput records that Track will not be called again.
func (t *Tracker) CloseInput() {
	for _, next := range t.nextRefs {
		next.slab.addEnded(next.slab.setStates(next.index, localSlabSize, settled))
	}
	t.nextRefs = nil
}

// ReleaseUndelivered releases an item that user code never received.
func (t *Tracker) ReleaseUndelivered(ref Ref) {
	var taken takenEntries
	if taken.take(ref, reclaimed); taken.handle != nil {
		t.stage.Release(taken.handle)
		taken.end()
	}
}

// TakeHandle returns the handle of an item that user code sends on, or nil if the item must be dropped.
func (t *Tracker) TakeHandle(ref Ref) ack.Handle {
	if ref.slab == nil {
		return t.localHandle
	}
	if ref.finishLocal(forwarded) {
		return ref.slab.handle
	}
	var taken takenEntries
	taken.take(ref, forwarded)
	defer taken.end()
	switch {
	case taken.wasForwarded:
		engine.FailStage(t.stage, errSentTwice)
	case taken.handle == nil && !taken.wasReclaimed: // user code has settled it, and is now responsible for it
		return t.localHandle
	case taken.handle == nil:
		return nil
	case !taken.wasReclaimed || !t.stage.Properties.KeyExclusive:
		// A member whose lease ended returns to its queue. The others may go on, unless they could overtake it.
		if t.invoker.RecordSuccess(taken.handle); t.stage.Properties.CardinalityChanged {
			ack.Seal(taken.handle)
		}
		return taken.handle
	}
	if taken.handle != nil {
		ack.MarkSkipped(taken.handle)
		t.stage.Release(taken.handle)
	}
	return nil
}

// WaitUntilEmpty waits, after CloseInput, until every item has ended, ctx ends or timeout fires. It reports whether every
// item has ended.
func (t *Tracker) WaitUntilEmpty(ctx context.Context, timeout <-chan time.Time) bool {
	for !t.isEmpty() {
		select {
		case <-t.ended:
		case <-ctx.Done():
			return false
		case <-timeout:
			return false
		}
	}
	return true
}

func (t *Tracker) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.slabs) == 0
}

// Close releases the items that user code still holds, after CloseInput, and reports them as a leak.
func (t *Tracker) Close() {
	var refs []Ref
	t.mu.Lock()
	for s := range t.slabs {
		for i := range s.generations {
			refs = append(refs, Ref{slab: s, index: uint32(i)})
		}
	}
	t.mu.Unlock()
	var taken takenEntries
	if taken.takeMembers(refs, reclaimed); taken.handle != nil {
		leak := fmt.Errorf("leak: %d items were neither settled with Done nor sent on", 1+len(taken.others))
		switch {
		case t.stage.Lifecycle.IsHalted():
			t.stage.GetLogger().Warn(leak.Error())
		case ack.GetOrigin(taken.handle).IsFailureFatal:
			engine.FailStage(t.stage, leak)
		default:
			t.stage.GetLogger().Error(leak.Error())
		}
		t.stage.Release(taken.handle)
		taken.end()
	}
	t.WaitUntilEmpty(context.Background(), nil) // for settlements that are in progress
}
