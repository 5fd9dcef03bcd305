// Package multiplex lets the pollers of many queues feed one broker source. Each poller sees a [Port] as its pipeline, with its
// own waiting messages and its share of the capacity. An event costs the same however many ports there are.
package multiplex

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/stream/broker"
)

// Source is the part of a [broker.Source] that a multiplexer uses.
type Source interface {
	poll.Pipeline
	Notify()
}

// Multiplexer divides the demand of one source among its ports. It is safe for concurrent use.
type Multiplexer struct {
	source       Source
	isAtCapacity atomic.Bool // atCapacity is not empty

	mu sync.Mutex
	// The source counts only the total of its waiting messages. They start in the order of their delivery, so the waiting ones
	// are the newest of these responses.
	responses     deque.Queue[response]
	responseTotal int // the sum of their waitingCount

	ports       map[*Port]struct{}
	subscribers map[*Port]struct{} // notified whenever the source is
	atCapacity  list.List          // of *Port that wait for a settlement, in the order of their turns
	isPaused    bool
	isListing   bool // more ports may be opened at once

	backloggedCount, busyCount, activeCount, refillingCount int // of ports
}

type response struct {
	port         *Port
	waitingCount int
}

// New returns a multiplexer that has no port, and counts as active until [Multiplexer.SetListing].
func New(source Source) *Multiplexer {
	return &Multiplexer{source: source, ports: map[*Port]struct{}{}, subscribers: map[*Port]struct{}{}, isListing: true}
}

// SetListing says whether more ports may be opened at once, so that a batch should wait for their messages.
func (m *Multiplexer) SetListing(isListing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isListing = isListing
	m.publishFlow()
}

// Run passes the source's notifications on to the ports that they concern, until stop is closed.
func (m *Multiplexer) Run(stop <-chan struct{}) {
	for {
		select {
		case <-m.source.GetNotifications():
			m.dispatch()
		case <-stop:
			return
		}
	}
}

func (m *Multiplexer) dispatch() {
	m.mu.Lock()
	defer m.mu.Unlock()
	notified := m.subscribers
	if isPaused := m.readDemand().IsPaused; isPaused != m.isPaused {
		m.isPaused, notified = isPaused, m.ports
	}
	for port := range notified {
		port.signal()
	}
	m.signalNextAtCapacity()
	m.publishFlow()
}

// readDemand returns the source's demand, and subtracts the messages that have started from their ports.
func (m *Multiplexer) readDemand() broker.Demand {
	demand := m.source.GetDemand()
	for m.responseTotal > max(demand.Waiting, 0) {
		oldest := m.responses.At(0)
		startedCount := min(oldest.waitingCount, m.responseTotal-demand.Waiting)
		m.responseTotal -= startedCount
		oldest.port.addWaiting(-startedCount)
		if oldest.waitingCount -= startedCount; oldest.waitingCount == 0 {
			m.responses.Pop()
		}
	}
	return demand
}

// signalNextAtCapacity gives free capacity to one port. If that port can use it, it signals the next.
func (m *Multiplexer) signalNextAtCapacity() {
	if first := m.atCapacity.Front(); first != nil {
		first.Value.(*Port).signal()
		m.atCapacity.MoveToBack(first)
	}
}

// publishFlow combines the flows of the ports. The refill threshold is the total at which the first port could need a refill.
func (m *Multiplexer) publishFlow() {
	flow := broker.Flow{IsIdle: m.activeCount == 0 && !m.isListing, IsAtCapacity: m.atCapacity.Len() > 0}
	if m.refillingCount > 0 && m.responses.Len() > 0 {
		oldest := m.responses.At(0)
		untilRefill := oldest.port.waitingCount - oldest.port.flow.RefillThreshold + 1
		flow.RefillThreshold = m.responseTotal + 1 - min(max(untilRefill, 1), oldest.waitingCount)
	}
	m.source.SetFlow(flow)
	if wasAtCapacity := m.isAtCapacity.Swap(flow.IsAtCapacity); flow.IsAtCapacity && !wasAtCapacity {
		m.source.Notify() // a lease of another port may have ended since the load was read
	}
}

func divideRoundingUp(dividend, divisor int) int { return (dividend + divisor - 1) / divisor }

func countTrue(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
