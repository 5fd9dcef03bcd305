// Package delivery is the kernel's half of a broker's source, and everything that happens to an item after it has failed.
//
// A [Source] emits messages, one of each ordering key at a time. A stage's [Retrier] keeps a failed item for as long as package
// suspension says, and has it re-enter the stage that failed, whole or in halves. Once an attempt counts, the item is settled, and the
// source decides about its message: it reports the outcome to the broker, defers the message, moves it to a dead-letter target, or
// stands in for a redelivery that the broker would not make.
package delivery

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/keysem"
	"github.com/sluice/sluice/internal/suspension"
)

// Acknowledger is the broker's side of one message.
type Acknowledger interface {
	// Settle is called once with the message's outcome, and must not block.
	Settle(ack.Outcome)
}

// Deferrer is an Acknowledger that can have its message wait at the broker. Package broker documents it.
type Deferrer interface {
	Defer(dueAt time.Time, done func(error))
}

// Message is one delivery. Package broker documents the exported fields.
type Message struct {
	Handle                             ack.Message
	Acknowledger                       Acknowledger
	Envelope                           any // the value of package broker that contains this one
	Key                                string
	Attempt, AttemptLimit, Size        int
	KeyHasBacklog                      bool
	SentAt, FirstReceivedAt, HoldUntil time.Time

	sequence           uint64 // its index among the source's deliveries
	receivedAt         time.Time
	suspendedPartCount atomic.Int32
	isTimedOut         atomic.Bool
	source             atomic.Pointer[Source]
	keyQueue           *keysem.KeyQueue[string, *Message]
	run                *run // nil unless it was emitted together with others of its key
	recovery           atomic.Pointer[recovery]
}

// run is the messages of one key that were emitted as one item. The source's lock guards it.
type run struct {
	members      []*Message
	statuses     []ack.Status
	pendingCount int
}

// recovery is the state of a message that has failed, or had a part discarded. Most messages never have one.
type recovery struct {
	mu            sync.Mutex
	failures      []*Failure // of the current pass; at most one for each stage
	discardReason error
	// ownRetryCount is the most attempts that any part has had in this process, apart from the broker's count.
	ownRetryCount int

	// The rest changes only while no part of the message is in the graph.
	initialRetryCount int // ownRetryCount at the start of the pass
	passCount         int // of passes that the source has repeated
	delay             delayState
}

func (r *recovery) getOwnRetryCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ownRetryCount
}

func (r *recovery) raiseOwnRetryCount(count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ownRetryCount = max(r.ownRetryCount, count)
}

// FromHandle returns the message that handle belongs to.
func FromHandle(handle *ack.Message) *Message { return (*Message)(handle.Owner.(*handleOwner)) }

// handleOwner is a Message as its handle sees it.
type handleOwner Message

func (o *handleOwner) OnSettle(status ack.Status) { o.source.Load().settlePass((*Message)(o), status) }

func (o *handleOwner) OnWaiting(delta int64) { o.source.Load().State.AddWaiting(delta) }

func (o *handleOwner) IsBlocking() bool {
	return o.KeyHasBacklog || o.source.Load().isAtCapacity.Load() || o.keyQueue != nil && o.keyQueue.HasWaiters()
}

// Bind makes the message reachable from its handle. It comes before any other use of the handle.
func (m *Message) Bind() { m.Handle.Owner = (*handleOwner)(m) }

// GetSource returns the source that emitted the message, or nil.
func (m *Message) GetSource() *Source { return m.source.Load() }

// Revoke ends the message's lease. If isTimeout, a failure of the work in progress still counts as the message's own.
func (m *Message) Revoke(cause error, isTimeout bool) {
	if isTimeout {
		m.isTimedOut.Store(true)
	}
	m.Handle.Revoke(cause)
	m.requestPurge()
}

// Withdraw keeps the message from being started or retried.
func (m *Message) Withdraw() {
	m.Handle.Withdraw()
	m.requestPurge()
}

func (m *Message) requestPurge() {
	if source := m.source.Load(); source != nil {
		source.needsPurge.Store(true)
		source.wakeScheduler()
	}
}

// IsSuspended reports whether a part of the message waits for a retry or for its due time.
func (m *Message) IsSuspended() bool { return m.suspendedPartCount.Load() > 0 }

// IsLost reports whether the message may belong to another consumer by now.
func (m *Message) IsLost() bool { return m.Handle.IsExpired() && !m.isTimedOut.Load() }

// isUnavailable reports whether no work may start on the message.
func (m *Message) isUnavailable() bool { return m.Handle.IsExpired() || m.Handle.IsWithdrawn() }

func (m *Message) isFinalDelivery() bool { return m.AttemptLimit > 0 && m.Attempt >= m.AttemptLimit }

// retriesLocally reports whether the broker would not redeliver the message, or not before the later ones of its key.
func (m *Message) retriesLocally() bool {
	s := m.GetSource()
	return s.Redelivery == Never || m.Key != "" && s.Redelivery == Unordered && !s.isEnding.Load()
}

// sharesAttempts reports whether the message's deliveries are also spent on the messages ahead of it in its key.
func (m *Message) sharesAttempts() bool { return m.Key != "" && m.GetSource().Redelivery == Ordered }

var idSeed = maphash.MakeSeed()

// getID identifies the message among those of all sources. Without an id of its own, each delivery is another message.
func (m *Message) getID() suspension.ID {
	type identity struct {
		source   *Source
		id       string
		sequence uint64
	}
	key := identity{source: m.GetSource(), id: m.Handle.ID}
	if key.id == "" {
		key.sequence = m.sequence
	}
	return suspension.ID(maphash.Comparable(idSeed, key))
}

func (m *Message) canHoldAt(at time.Time) bool { return m.HoldUntil.IsZero() || at.Before(m.HoldUntil) }

func (m *Message) getRecovery() *recovery {
	if m.recovery.Load() == nil {
		m.recovery.CompareAndSwap(nil, new(recovery))
	}
	return m.recovery.Load()
}

// RecordDiscard records why a part of the message was discarded.
func (m *Message) RecordDiscard(reason error) {
	r := m.getRecovery()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.discardReason = reason
}

func (m *Message) beginPass() {
	if r := m.recovery.Load(); r != nil {
		r.mu.Lock()
		r.failures, r.discardReason, r.initialRetryCount = nil, nil, r.ownRetryCount
		r.mu.Unlock()
	}
	m.Handle.BeginPass(m.isFinalDelivery())
}
