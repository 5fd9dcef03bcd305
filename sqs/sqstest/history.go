package sqstest

import (
	"slices"
	"time"
)

// Record describes a message that is, or was, on a queue.
type Record struct {
	Message
	ReceiveCount int
	InFlight     bool
	Events       []Event // oldest first; nil if history was disabled
}

// Event is a change of a message's state.
type Event struct {
	Kind       EventKind
	At         time.Time
	Visibility time.Duration // the timeout that Received or VisibilityChanged set
}

// EventKind identifies the type of an [Event].
type EventKind string

// The kinds of event. A message's last event is one of the last four.
const (
	Sent              EventKind = "sent"
	Received          EventKind = "received"
	VisibilityChanged EventKind = "visibility changed"
	Lapsed            EventKind = "lapsed" // the visibility timeout expired; a change to zero does not count
	Deleted           EventKind = "deleted"
	DeadLettered      EventKind = "dead-lettered"
	Expired           EventKind = "expired" // the retention period ended
	Purged            EventKind = "purged"
)

type eventLog struct{ events []Event }

// Messages returns the messages that are on the queue, whether visible, in flight or delayed, in order of arrival.
func (q *Queue) Messages() []Record {
	q.server.lock()
	defer q.server.unlock()
	records := make([]Record, 0, q.messages.Len())
	for m := range iterateList[*message](&q.messages) {
		records = append(records, m.buildRecord())
	}
	return records
}

// History returns every message that arrived while history was enabled, in order of arrival.
func (q *Queue) History() []Record {
	q.server.lock()
	defer q.server.unlock()
	records := make([]Record, len(q.history))
	for i, m := range q.history {
		records[i] = m.buildRecord()
	}
	return records
}

func (m *message) logEvent(kind EventKind, visibility time.Duration) {
	if m.eventLog != nil {
		m.eventLog.events = append(m.eventLog.events, Event{kind, m.queue.now(), visibility})
	}
}

// buildRecord requires the server to be locked, unless m has been removed from its queue.
func (m *message) buildRecord() Record {
	record := Record{Message: m.exportMessage(), ReceiveCount: m.receiveCount, InFlight: m.state == stateInFlight}
	if m.eventLog != nil {
		record.Events = slices.Clone(m.eventLog.events)
	}
	return record
}
