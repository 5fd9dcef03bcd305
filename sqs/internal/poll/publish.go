package poll

import (
	"sync"

	"github.com/sluice/sluice/stream/broker"
)

// flowPublisher keeps a source at its limit from seeming idle while deletes are about to free capacity, with which a batch can fill.
type flowPublisher struct {
	flowMu   sync.Mutex
	idleFlow *broker.Flow // the published flow, if the next message that is done ends its idleness
}

// publishFlow publishes flow, which was computed for l. The hook is removed only after the idle flow that it guards has been replaced,
// or a batch that is settled in between would leave the source idle.
func (p *Poller) publishFlow(flow broker.Flow, l load) {
	p.flowMu.Lock()
	defer p.flowMu.Unlock()
	if flow.IsIdle && flow.IsAtCapacity && l.capacity.BatchSize > 0 && p.emptyCount == 0 && !p.Table.AreDeletesDenied() {
		// In this order, a message that is settled or deleted concurrently is seen by the hook or by one of the two counts.
		p.setIdleFlow(new(flow))
		flow.IsIdle = p.Table.CountSettling() == 0 && p.Table.Counters.InFlight.Load() >= l.leaseCount
	} else {
		defer p.setIdleFlow(nil)
	}
	p.Pipeline.SetFlow(flow)
}

// endIdleness runs on the goroutine that settles a message, so the batch stage that its settlement wakes sees the new flow.
func (p *Poller) endIdleness() {
	p.flowMu.Lock()
	defer p.flowMu.Unlock()
	if flow := p.idleFlow; flow != nil {
		flow.IsIdle = false
		p.Pipeline.SetFlow(*flow)
		p.setIdleFlow(nil)
		p.Table.Notify()
	}
}

func (p *Poller) stopWatchingDeletes() {
	p.flowMu.Lock()
	defer p.flowMu.Unlock()
	p.setIdleFlow(nil)
}

func (p *Poller) setIdleFlow(flow *broker.Flow) {
	var hook *func()
	if p.idleFlow = flow; flow != nil {
		hook = new(p.endIdleness)
	}
	p.Table.SetDoneHook(hook)
}

// warnIfBatchCannotFill logs once if a limit stops the source while all its messages would fit in one batch.
func (p *Poller) warnIfBatchCannotFill(l load) {
	if p.hasWarnedOfBatchSize || l.receiveCount > 0 || l.waitingCount > 0 || l.inFlightCount >= l.capacity.BatchSize {
		return
	}
	p.hasWarnedOfBatchSize = true
	option, limit := "sqs.MaxBytes", p.MaxBytes
	if l.inFlightCount >= p.MaxInFlight {
		option, limit = "sqs.MaxInFlight", p.MaxInFlight
	}
	p.Reporter.Log.Warn("the source has reached a limit, so batches can be emitted before they are full: raise the limit, or lower the batch size",
		"option", option, "limit", limit, "batch_size", l.capacity.BatchSize)
}
