// Package delivery is the kernel's half of a broker's source. It emits messages, one of each ordering key at a time,
// and decides what happens to each message when its last part is settled.
//
// That decision is the one place where failures are judged. It may report an outcome to the broker, move the message to
// a dead-letter target, or retry it locally: the message passes through the graph again under the same lease. Local
// retries isolate shared failures, outlast outages, and give a message with an ordering key its own attempts.
package delivery

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/keysem"
	"github.com/sluice/sluice/internal/outage"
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
	failedEpochs  map[*engine.Stage]uint64 // when the message first failed in each stage

	// Only the goroutine that decides about the message, or holds the source's lock while it is delayed, uses the rest.
	batchLimit       int // see ack.Origin
	passCount        int // local retries for any reason
	ownRetryCount    int // failures that counted as attempts, apart from the broker's count
	probeCount       int // local retries during the current outage
	hasAwaitedOutage bool
	heldCount        int // what the message and its successors add to the source's held totals
	heldBytes        int
	delay            delayState
}

// Failure is the failure or release of one item, as it concerns each message behind that item.
type Failure struct {
	Stage       *engine.Stage
	Epoch       uint64 // of the stage's outage detector
	Err         error
	Class       failure.Class
	Origin      ack.Origin
	DeadLetters []*DeadLetterTarget // innermost first
}

// DeadLetterTarget is where messages go that have failed for good.
type DeadLetterTarget struct {
	// Attempts is the attempt from which a message's own failure moves it.
	Attempts int
	// Accepts reports whether the target can take the message.
	Accepts func(*Message) bool
	// Send returns nil once the message is stored.
	Send func(ctx context.Context, message *Message, stageName string, cause error) error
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

// RecordFailure records that a part of the message has failed, or was released with a delay or in an outage. It returns the evidence
// for the stage's outage detector.
func (m *Message) RecordFailure(f *Failure) outage.Evidence {
	r := m.getRecovery()
	r.mu.Lock()
	defer r.mu.Unlock()
	if index := slices.IndexFunc(r.failures, func(other *Failure) bool { return other.Stage == f.Stage }); index < 0 {
		r.failures = append(r.failures, f)
	} else if compareFailures(f, r.failures[index]) > 0 {
		r.failures[index] = f
	}
	if _, hasFailed := r.failedEpochs[f.Stage]; !hasFailed && !f.Class.Released {
		if r.failedEpochs == nil {
			r.failedEpochs = map[*engine.Stage]uint64{}
		}
		r.failedEpochs[f.Stage] = f.Epoch
	}
	return outage.Evidence{MessageID: m.Handle.ID, IsRedelivery: m.Attempt > 1, FirstReceivedAt: m.FirstReceivedAt, FailedEpoch: r.failedEpochs[f.Stage]}
}

// IsDueForDeadLetter reports whether an own failure of the given class would move the message to target now.
func (m *Message) IsDueForDeadLetter(target *DeadLetterTarget, class failure.Class) bool {
	attempt := m.Attempt
	if r := m.recovery.Load(); r != nil && m.GetSource().Redelivery != Ordered {
		attempt += r.ownRetryCount
	}
	return (class.Permanent || attempt >= target.Attempts) && target.Accepts(m)
}

func (m *Message) beginPass(isProbe bool) {
	batchLimit := 0
	if r := m.recovery.Load(); r != nil {
		r.mu.Lock()
		r.failures, r.discardReason = nil, nil
		r.mu.Unlock()
		batchLimit = r.batchLimit
	}
	if isProbe {
		batchLimit = 1
	}
	m.Handle.BeginPass(batchLimit, m.isFinalDelivery())
}
