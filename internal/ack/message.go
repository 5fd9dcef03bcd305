package ack

import "sync/atomic"

// Owner is the source's side of one message.
type Owner interface {
	// OnSettle is called when the last part of the message's current pass through the graph is settled.
	OnSettle(Status)
	// OnWaiting is called when the first part starts (+1), or the last part stops (-1), waiting for a stage.
	OnWaiting(delta int64)
	// IsBlocking reports whether the source has messages that cannot advance until this one is settled.
	IsBlocking() bool
}

// Message is the handle of one delivery from a broker. A source that stands in for its broker's redelivery sends the same
// Message through the graph again.
type Message struct {
	Lease
	ID    string
	Value any // a pointer to the value that the source emitted
	Owner Owner

	asSlice      [1]*Message // lets ListMessages return without an allocation
	origin       Origin      // of the current pass
	waitingParts atomic.Int32
	isSkipped    atomic.Bool
	isWithdrawn  atomic.Bool
	retryCount   atomic.Int32
}

// BeginPass prepares the message for a pass through the graph.
func (m *Message) BeginPass(isFinalDelivery bool) {
	m.origin = Origin{Message: m, Count: 1, FromBroker: true, MustFinishOnDrain: isFinalDelivery}
	if m.asSlice[0] == nil {
		m.asSlice[0] = m
	} else {
		m.BeginRetry()
	}
}

// BeginRetry forgets how the message's parts have ended, because its only remaining part is starting again.
func (m *Message) BeginRetry() {
	m.mu.Lock()
	m.memos = nil
	m.mu.Unlock()
	m.retryCount.Add(1)
	m.isSkipped.Store(false)
	m.hasFailedPart.Store(false)
}

// CountRetries returns the number of calls of BeginRetry.
func (m *Message) CountRetries() int { return int(m.retryCount.Load()) }

// IsSkipped reports whether [MarkSkipped] applied to the message during this pass.
func (m *Message) IsSkipped() bool { return m.isSkipped.Load() }

// Withdraw records that the broker no longer wants the message's processing to start.
func (m *Message) Withdraw() { m.isWithdrawn.Store(true) }

// IsWithdrawn reports whether Withdraw was called.
func (m *Message) IsWithdrawn() bool { return m.isWithdrawn.Load() }

// AddWaiting counts a part that starts (+1) or stops (-1) waiting for a stage.
func (m *Message) AddWaiting(delta int32) {
	if count := m.waitingParts.Add(delta); count == 0 || count == 1 && delta > 0 {
		m.Owner.OnWaiting(int64(delta))
	}
}

func (m *Message) settle(status Status) {
	m.endPass()
	m.Owner.OnSettle(status)
}

func (m *Message) getOrigin() *Origin { return &m.origin }

func (m *Message) visitMessages(visitor *messageVisitor) {
	visitor.messages = append(visitor.messages, m)
}

func (m *Message) isBlocking() bool { return m.Owner.IsBlocking() }
