// Package lease keeps a source's messages in flight from their receive to their confirmed delete, and executes each
// message's outcome: a delete, a release, or a delayed redelivery. It knows no broker: a [Config] supplies the batched calls.
//
// A lease's visibility timeout is the time for which the broker hides its message from other consumers.
package lease

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/stream"
)

// ErrLost is the cause with which a callback's context ends when its message may be delivered to another consumer.
var ErrLost = errors.New("the message's lease is lost")

type state uint8

const (
	stateProcessing      state = iota // in the pipeline
	stateDeleting                     // done, and the delete is not yet confirmed
	stateReleaseDeferred              // to be released once the source's receives have ended
	stateReleasing                    // its final visibility change is pending
	stateEnded
)

// Message is the pipeline's side of a lease. It is a *broker.Message.
type Message interface {
	SetDeadline(time.Time)
	Revoke(cause error)
	TimeOut(cause error)
	IsSuspended() bool
}

// Lease is one delivery of a message, and implements broker.Acknowledger. The exported fields are set before [Table.Open].
type Lease struct {
	Message         Message
	Owner           any // the record that embeds the lease, for the calls of a [Config]
	MessageID       string
	Size            int       // the bytes that it has reserved in the table's budget
	SentAt          time.Time // by the server's clock
	IsGroupTail     bool      // it is the last message of its FIFO group in its response
	GroupHasBacklog bool      // the queue probably has more messages of its FIFO group

	// The table's lock guards the fields below, except table.
	scheduleEntry
	state          state
	isInvalid      bool // it has expired, or the broker has rejected the receipt
	hasDuplicate   bool // another delivery of the message has been in this table at the same time
	isDeadLettered bool
	isDeferred     bool // the broker will deliver it again, so it is deleted without hooks or has already ended there
	hasLongTimeout bool // it has been extended by suspendedExtension, and user code has not set a timeout since
	isInBatcher    bool // it is in the visibility batcher, which must not hold it twice
	table          *Table
	expiry         time.Time // when its visibility timeout ends
	requestedAt    time.Time // when its receive was sent, from which the broker counts MaxDuration
	deadline       time.Time // when it reaches MaxLease
	pendingChange  *visibilityChange
	sentChange     *visibilityChange // nil for an extension
	sentAt         time.Time         // just before the last change was sent, the earliest time from which its timeout can count
	sentKind       ChangeKind
	sentTimeout    time.Duration
	afterDelete    []func(context.Context)
	occurrences    map[string]int
}

// FromAcknowledger returns the lease that acknowledger embeds, or nil if it embeds none.
func FromAcknowledger(acknowledger interface{ Settle(stream.Outcome) }) *Lease {
	if holder, ok := acknowledger.(interface{ getLease() *Lease }); ok {
		return holder.getLease()
	}
	return nil
}

func (l *Lease) getLease() *Lease { return l }

// AfterDelete registers hook to be called once the message's delete is confirmed, unless it was dead-lettered.
func (l *Lease) AfterDelete(hook func(context.Context)) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.afterDelete = append(l.afterDelete, hook)
}

// Occurrence returns the number of earlier calls with key for this delivery.
func (l *Lease) Occurrence(key string) int {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if l.occurrences == nil {
		l.occurrences = map[string]int{}
	}
	l.occurrences[key]++
	return l.occurrences[key] - 1
}

// Settle executes the message's outcome. A deferred message is deleted, since a copy has replaced it, unless [Lease.DeferInPlace]
// has ended the lease.
func (l *Lease) Settle(o stream.Outcome) {
	t := l.table
	delay, hasDelay := o.Delay, o.Delayed || o.Status == stream.Released
	if o.Status == stream.Failed && t.OnFailure != nil {
		t.OnFailure()
	}
	if o.Status == stream.Done {
		defer t.callDoneHook()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosed {
		return // the pipeline has abandoned the callback
	}
	t.processingCount--
	if l.isDeadLettered = o.DeadLettered; o.DeadLettered {
		t.Counters.DeadLettered.Add(1)
	}
	switch {
	case l.isDeferred:
		t.endLease(l)
	case o.Status == stream.Done || o.Deferred:
		l.isDeferred = o.Deferred
		t.startDelete(l)
	case l.isInvalid:
		t.endLease(l)
	case hasDelay || l.hasLongTimeout:
		if !hasDelay {
			delay = t.Visibility
		}
		t.recordRedelivery(l, time.Now().Add(delay))
		t.releaseLease(l, delay)
	default:
		t.recordRedelivery(l, l.expiry)
		t.endLease(l)
	}
}

// getEndTime returns when the lease ends unless it is extended.
func (l *Lease) getEndTime() time.Time { return minTime(l.expiry, l.deadline) }
