package sqstest

import (
	"container/list"
	"context"
	"time"
)

// A poll is the server side of a receive. While it waits it is only a list element and a timer, so it can continue
// without a goroutine after its caller has canceled.
type poll struct {
	queue       *Queue
	maxMessages int
	visibility  time.Duration
	attemptID   string
	startedAt   time.Time

	deliveries     []delivery
	err            *apiError
	waitTimer      timer
	waitingElement *list.Element // in Queue.waitingPolls
	done           chan struct{}
}

// A delivery is one message of a response. Only the immutable fields of message may be read through it.
type delivery struct {
	message         *message
	receiveCount    int
	firstReceivedAt time.Time
}

// receiveWithin returns the messages that p receives within waitTime, or before ctx ends.
func (p *poll) receiveWithin(ctx context.Context, waitTime time.Duration) ([]delivery, *apiError) {
	q, s := p.queue, p.queue.server
	s.lock()
	defer s.unlock()
	p.startedAt = q.now()
	switch maxInFlight := q.config.Load().MaxInFlight; {
	case p.tryReceive():
	case waitTime > 0:
		p.done, p.waitingElement, p.waitTimer.handler = make(chan struct{}), q.waitingPolls.PushBack(p), p
		s.scheduler.scheduleTimer(&p.waitTimer, p.startedAt.Add(waitTime))
		s.waitUnlocked(ctx, p.done)
	case !q.fifo && q.countByState[stateInFlight] >= maxInFlight:
		return nil, newError("OverLimit", "The maximum number of in flight messages (%d) is reached.", maxInFlight)
	default:
		s.requests.EmptyReceives++
	}
	return p.deliveries, p.err
}

// onDeadline ends the wait.
func (p *poll) onDeadline() {
	s := p.queue.server
	if len(p.deliveries) == 0 && p.err == nil {
		s.requests.EmptyReceives++
	}
	s.scheduler.cancelTimer(&p.waitTimer)
	p.queue.waitingPolls.Remove(p.waitingElement)
	close(p.done)
}

// tryReceive receives what is available now, and reports whether p has a result.
func (p *poll) tryReceive() bool {
	q := p.queue
	if attempt, found := q.attempts.get(p.attemptID, q.now()); found {
		p.replayAttempt(attempt)
		return true
	}

	config := q.config.Load()
	capacity := min(p.maxMessages, config.MaxInFlight-q.countByState[stateInFlight])
	if capacity <= 0 {
		return false
	}
	for m := range q.iterateReceivable {
		// A dead letter keeps its age, so it can expire before the messages that arrived earlier.
		if m.deadLetterSource != nil && m.removeIfExpired() || m.deadLetterIfExhausted(config) {
			continue
		}
		if p.deliverMessage(m); len(p.deliveries) == capacity {
			break
		}
	}
	if len(p.deliveries) == 0 {
		return false
	}
	for _, d := range p.deliveries {
		if d.message.pendingDuplicates > 0 {
			d.message.setState(stateVisible)
		}
	}
	if p.attemptID != "" {
		attempt := &receiveAttempt{}
		attempt.setDeliveries(p.deliveries)
		q.attempts.insert(p.attemptID, attempt, q.now())
	}
	return true
}

func (p *poll) deliverMessage(m *message) {
	q := p.queue
	if m.firstReceivedAt.IsZero() {
		m.firstReceivedAt = q.now()
	}
	if m.visibilityLimit.IsZero() {
		m.visibilityLimit = p.startedAt.Add(maxVisibility)
		q.received[m.sequence] = m
	}
	if m.pendingDuplicates > 0 {
		m.pendingDuplicates--
	}
	m.receiveCount++
	q.stats.Received++
	m.logEvent(Received, p.visibility)
	m.setStateFor(stateInFlight, p.visibility)
	if p.deliveries == nil {
		p.deliveries = make([]delivery, 0, p.maxMessages)
	}
	p.deliveries = append(p.deliveries, delivery{m, m.receiveCount, m.firstReceivedAt})
}

// deadLetterIfExhausted moves m to the dead-letter queue if its receive count has reached config.MaxReceives.
// A queue that is its own dead-letter target keeps delivering m.
func (m *message) deadLetterIfExhausted(config *QueueConfig) bool {
	source, target := m.queue, config.DeadLetterQueue
	if target == nil || target == source || target.deleted || m.receiveCount < config.MaxReceives {
		return false
	}
	source.stats.DeadLettered++
	m.removeFromQueue(DeadLettered)
	target.addMessage(&message{
		content: m.content, sentAt: m.sentAt, receiveCount: m.receiveCount, firstReceivedAt: m.firstReceivedAt, deadLetterSource: source,
	}, 0)
	return true
}

// A receiveAttempt is the result of a FIFO receive that had a ReceiveRequestAttemptId. A retry with that id gets the
// same deliveries, until one of the messages changes state.
type receiveAttempt struct {
	deliveries []delivery // nil if the attempt is stale
}

func (a *receiveAttempt) setDeliveries(deliveries []delivery) {
	a.deliveries = deliveries
	for _, d := range deliveries {
		d.message.attempt = a
	}
}

func (a *receiveAttempt) markStale() {
	for _, d := range a.deliveries {
		d.message.attempt = nil
	}
	a.deliveries = nil
}

// replayAttempt gives p the deliveries of attempt and restarts their visibility timeouts, or sets p.err.
func (p *poll) replayAttempt(attempt *receiveAttempt) {
	if p.deliveries = attempt.deliveries; p.deliveries == nil {
		p.err = newValueError("ReceiveRequestAttemptId", p.attemptID, "The receive request attempt id is not valid anymore")
		return
	}
	for _, d := range p.deliveries {
		d.message.logEvent(VisibilityChanged, p.visibility)
		d.message.setStateFor(stateInFlight, p.visibility)
	}
	attempt.setDeliveries(p.deliveries) // the state changes above marked it stale
}
