package multiplex

import (
	"container/list"
	"time"

	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/stream/broker"
)

// maxNotifiedCompetitors is the number of competing ports above which one with waiting messages is not notified of idle workers.
const maxNotifiedCompetitors = 16

// Port is one poller's view of the source. It implements poll.Pipeline.
type Port struct {
	multiplexer   *Multiplexer
	hasInFlight   func() bool
	notifications chan struct{}

	// The multiplexer's lock guards the fields below.
	waitingCount    int
	isBusy          bool // the last result of hasInFlight
	flow            broker.Flow
	capacityElement *list.Element // in Multiplexer.atCapacity, or nil
}

// Open adds a port, which is active until its first SetFlow. hasInFlight reports whether its queue has an unsettled message.
func (m *Multiplexer) Open(hasInFlight func() bool) *Port {
	p := &Port{multiplexer: m, hasInFlight: hasInFlight, notifications: make(chan struct{}, 1)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ports[p] = struct{}{}
	m.activeCount++
	m.publishFlow()
	return p
}

// Close removes the port. Its poller must have stopped.
func (p *Port) Close() {
	m := p.multiplexer
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.ports, p)
	delete(m.subscribers, p)
	p.setBusy(false)
	p.setFlow(broker.Flow{IsIdle: true})
	m.publishFlow()
}

// Deliver calls deliver, which must pass one response to the source. headCount of its messages can start without waiting for a key.
func (p *Port) Deliver(headCount int, deliver func()) {
	m := p.multiplexer
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readDemand()
	deliver()
	m.responses.Push(response{p, headCount})
	m.responseTotal += headCount
	p.setFlow(broker.Flow{})
	p.addWaiting(headCount)
}

// GetDemand returns the source's demand, with the waiting messages of this port only.
func (p *Port) GetDemand() broker.Demand {
	m := p.multiplexer
	m.mu.Lock()
	defer m.mu.Unlock()
	demand := m.readDemand()
	demand.Waiting = p.waitingCount
	if demand.IsPaused {
		m.isPaused = true // so that the resumption is dispatched, even if the pause was not
	}
	return demand
}

// GetCapacity returns the port's share of the source's capacity. An empty port competes with all others, because all of their open
// polls can return at once. Any other competes for workers with those that have waiting messages, and for the reserve with all that are not empty.
func (p *Port) GetCapacity(lookahead time.Duration) broker.Capacity {
	m, hasInFlight := p.multiplexer, p.hasInFlight()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readDemand()
	p.setBusy(hasInFlight)
	capacity, competitorCount, reserveCompetitorCount := m.source.GetCapacity(lookahead), len(m.ports), len(m.ports)
	if hasInFlight {
		competitorCount, reserveCompetitorCount = m.backloggedCount+countTrue(p.waitingCount == 0), m.busyCount
	}
	capacity.Reserve = divideRoundingUp(capacity.Reserve, reserveCompetitorCount)
	if delete(m.subscribers, p); capacity.Startable == broker.Unlimited {
		return capacity
	}
	capacity.Startable = divideRoundingUp(capacity.Startable, competitorCount)
	switch {
	case !hasInFlight && max(capacity.Startable, capacity.Reserve) > 0: // it may poll, and needs no more until that returns
	case p.waitingCount > 0 && competitorCount > maxNotifiedCompetitors:
		capacity.Startable = max(capacity.Startable, 1) // it is notified when its last waiting message starts
	default:
		m.subscribers[p] = struct{}{}
	}
	return capacity
}

// SetFlow publishes the flow of the port's poller.
func (p *Port) SetFlow(flow broker.Flow) {
	m := p.multiplexer
	m.mu.Lock()
	defer m.mu.Unlock()
	p.setFlow(flow)
	p.addWaiting(0)
	m.publishFlow()
}

// GetNotifications returns a channel that signals when the poller should read its demand again.
func (p *Port) GetNotifications() <-chan struct{} { return p.notifications }

// Notify sends such a signal for a change in the port's leases, which may also have freed capacity for another port. It takes no
// lock, because a delivery can settle messages.
func (p *Port) Notify() {
	if p.signal(); p.multiplexer.isAtCapacity.Load() {
		p.multiplexer.source.Notify()
	}
}

func (p *Port) signal() { wakeup.Send(p.notifications) }

func (p *Port) setBusy(isBusy bool) {
	p.multiplexer.busyCount += countTrue(isBusy) - countTrue(p.isBusy)
	p.isBusy = isBusy
}

func (p *Port) setFlow(flow broker.Flow) {
	m := p.multiplexer
	m.activeCount += countTrue(p.flow.IsIdle) - countTrue(flow.IsIdle)
	m.refillingCount += countTrue(flow.RefillThreshold > 0) - countTrue(p.flow.RefillThreshold > 0)
	switch p.flow = flow; {
	case flow.IsAtCapacity && p.capacityElement == nil:
		p.capacityElement = m.atCapacity.PushBack(p)
	case !flow.IsAtCapacity && p.capacityElement != nil:
		m.atCapacity.Remove(p.capacityElement)
		p.capacityElement = nil
		m.signalNextAtCapacity()
	}
}

// addWaiting signals the poller if it now needs a refill. The port is then active, so that no batch is emitted early meanwhile.
func (p *Port) addWaiting(delta int) {
	p.multiplexer.backloggedCount += countTrue(p.waitingCount+delta > 0) - countTrue(p.waitingCount > 0)
	if p.waitingCount += delta; p.waitingCount < p.flow.RefillThreshold {
		p.setFlow(broker.Flow{IsAtCapacity: p.flow.IsAtCapacity})
		p.signal()
	}
}
