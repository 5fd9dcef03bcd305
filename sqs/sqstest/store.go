package sqstest

import (
	"container/list"
	"iter"
	"time"
)

type messageState uint8

const (
	stateAbsent messageState = iota
	stateDelayed
	stateVisible
	stateInFlight
)

// A store indexes a queue's messages so that no operation has to search them.
type store struct {
	messages       list.List           // of *message, in order of arrival
	received       map[uint64]*message // by sequence number: the messages for which a receipt handle was issued
	countByState   [stateInFlight + 1]int
	lastSequence   uint64
	retentionTimer timer // due no later than the oldest message's expiry

	// Standard queues: the visible messages that have never been received, and those that have.
	undelivered, redeliveries list.List
	fairScheduler             fairScheduler

	// FIFO queues.
	groups          map[string]*group
	availableGroups list.List // of *group whose first message is visible, longest waiting first
}

type group struct {
	messages         list.List     // of *message, in order
	availableElement *list.Element // in availableGroups, or nil
}

// A message is the mutable state of some content on one queue.
type message struct {
	*content
	queue             *Queue
	sequence          uint64
	state             messageState
	pendingDuplicates uint8         // deliveries to make with no visibility timeout between them
	stateTimer        timer         // the end of the delay or of the visibility timeout
	arrivalElement    *list.Element // in store.messages
	deliveryElement   *list.Element // in group.messages, store.undelivered, store.redeliveries or tenant.skipped
	group             *group
	tenant            *tenant         // nil on a FIFO queue, or without a group ID
	eventLog          *eventLog       // nil if history is disabled
	attempt           *receiveAttempt // the receive that can be retried to repeat the current delivery

	sentAt           time.Time
	receiveCount     int // also identifies the newest receipt handle
	firstReceivedAt  time.Time
	visibilityLimit  time.Time // no extension may end after it; zero until the first receive from this queue
	deadLetterSource *Queue
}

// iterateList ranges over a list of T. The loop may remove the current element.
func iterateList[T any](l *list.List) iter.Seq[T] {
	return func(yield func(T) bool) {
		for element := l.Front(); element != nil; {
			next := element.Next()
			if !yield(element.Value.(T)) {
				return
			}
			element = next
		}
	}
}

// getFront returns the first value of a list of *T, or nil.
func getFront[T any](l *list.List) *T {
	if element := l.Front(); element != nil {
		return element.Value.(*T)
	}
	return nil
}

func (q *Queue) now() time.Time { return q.server.scheduler.now }

// markChanged has the queue's waiters rechecked before the clock advances.
func (q *Queue) markChanged() {
	if !q.changed {
		q.changed = true
		q.server.changedQueues = append(q.server.changedQueues, q)
	}
}

func (q *Queue) addMessage(m *message, delay time.Duration) {
	q.lastSequence++
	q.stats.Sent++
	m.queue, m.sequence, m.stateTimer.handler = q, q.lastSequence, m
	m.arrivalElement = q.messages.PushBack(m)
	if q.fifo {
		if m.group = q.groups[m.groupID]; m.group == nil {
			m.group = &group{}
			q.groups[m.groupID] = m.group
		}
		m.deliveryElement = m.group.messages.PushBack(m)
	}
	if !q.server.settings.Load().historyDisabled {
		m.eventLog = &eventLog{}
		q.history = append(q.history, m)
	}
	m.logEvent(Sent, 0)
	if delay > 0 {
		m.setStateFor(stateDelayed, delay)
	} else {
		m.setState(stateVisible)
	}
	if !q.retentionTimer.isScheduled() {
		q.onDeadline()
	}
}

// onDeadline removes the messages that are older than the retention period, and schedules the next expiry.
func (q *Queue) onDeadline() {
	for m := range iterateList[*message](&q.messages) {
		if !m.removeIfExpired() {
			q.server.scheduler.scheduleTimer(&q.retentionTimer, m.getExpiry())
			return
		}
	}
}

func (m *message) getExpiry() time.Time { return m.sentAt.Add(m.queue.config.Load().Retention) }

func (m *message) removeIfExpired() bool {
	if m.getExpiry().After(m.queue.now()) {
		return false
	}
	m.queue.stats.Expired++
	m.removeFromQueue(Expired)
	return true
}

// onDeadline ends a delay or a visibility timeout.
func (m *message) onDeadline() {
	if m.state == stateInFlight {
		m.queue.stats.Lapsed++
		m.logEvent(Lapsed, 0)
	}
	m.setState(stateVisible)
}

// setStateFor puts m in state for duration, after which it becomes visible.
func (m *message) setStateFor(state messageState, duration time.Duration) {
	m.setState(state)
	m.queue.server.scheduler.scheduleTimer(&m.stateTimer, m.queue.now().Add(duration))
}

func (m *message) removeFromQueue(reason EventKind) {
	q := m.queue
	m.logEvent(reason, 0)
	q.messages.Remove(m.arrivalElement)
	delete(q.received, m.sequence)
	if q.fifo {
		m.group.messages.Remove(m.deliveryElement)
		if m.group.messages.Len() == 0 {
			delete(q.groups, m.groupID)
		}
	}
	m.setState(stateAbsent)
}

// setState is the only function that changes a message's state. It keeps the store's indexes consistent.
func (m *message) setState(state messageState) {
	q := m.queue
	if !q.fifo {
		q.fairScheduler.recordTransition(m, state)
	}
	q.countByState[m.state]--
	q.countByState[state]++
	m.state = state
	q.server.scheduler.cancelTimer(&m.stateTimer)
	q.markChanged()
	if m.attempt != nil {
		m.attempt.markStale()
	}
	if q.fifo {
		q.updateGroupAvailability(m.group)
		return
	}
	if m.deliveryElement != nil {
		q.undelivered.Remove(m.deliveryElement) // a list ignores an element of another list
		q.redeliveries.Remove(m.deliveryElement)
		if m.tenant != nil {
			m.tenant.skipped.Remove(m.deliveryElement)
		}
		m.deliveryElement = nil
	}
	switch {
	case state != stateVisible:
	case m.visibilityLimit.IsZero():
		m.deliveryElement = q.undelivered.PushBack(m)
	default:
		m.deliveryElement = q.redeliveries.PushBack(m)
	}
}

func (q *Queue) updateGroupAvailability(g *group) {
	head := getFront[message](&g.messages)
	switch available := head != nil && head.state == stateVisible; {
	case available && g.availableElement == nil:
		g.availableElement = q.availableGroups.PushBack(g)
	case !available && g.availableElement != nil:
		q.availableGroups.Remove(g.availableElement)
		g.availableElement = nil
	}
}

// iterateReceivable yields messages in order of delivery. The loop must change the state of each one, or stop.
func (q *Queue) iterateReceivable(yield func(*message) bool) {
	for m := q.findNextMessage(); m != nil; m = q.findNextMessage() {
		if !yield(m) {
			return
		}
	}
	for g := getFront[group](&q.availableGroups); g != nil; g = getFront[group](&q.availableGroups) {
		for m := range iterateList[*message](&g.messages) {
			if m.state != stateVisible {
				break
			}
			if !yield(m) {
				return
			}
		}
	}
}
