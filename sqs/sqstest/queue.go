package sqstest

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Queue is a queue on a [Server]. Its methods act directly: no latency or fault applies, and no request is counted.
type Queue struct {
	server        *Server
	name, account string
	fifo          bool
	serial        uint64 // distinguishes this queue's receipt handles from those of any other
	createdAt     time.Time
	config        atomic.Pointer[QueueConfig] // replaced whole, so that sends can be validated outside the lock

	// The server's lock guards the fields below.
	store
	waitingPolls         list.List // of *poll, oldest first
	attempts             ttlMap[string, *receiveAttempt]
	recentSends          ttlMap[dedupKey, sendResult]
	quotas               map[string]*rate.Limiter // by action
	tags                 map[string]string
	moveTasks            []*moveTask // newest first
	stats                Stats
	history              []*message
	deleteObserver       func(Record)
	pendingNotifications int           // deletes for which deleteObserver has not yet returned
	emptySignal          chan struct{} // not nil while WaitEmpty is waiting
	changed, deleted     bool
	modifiedAt, purgedAt time.Time
}

// Stats counts a queue's messages.
type Stats struct {
	// On the queue now. Visible includes FIFO messages that are blocked by an earlier message of their group.
	Visible, InFlight, Delayed int

	// Since the queue was created.
	Sent         int // stored, including those that arrived as dead letters
	Deduplicated int // accepted and dropped
	Received     int // deliveries
	Lapsed       int // visibility timeouts that expired
	Deleted      int
	DeadLettered int // moved to the dead-letter queue
	Expired      int // removed at the end of the retention period
}

// CreateQueue adds a queue, which is FIFO if its name ends in ".fifo". It panics if the name is taken or SQS would
// reject the name or a setting.
func (s *Server) CreateQueue(name string, config QueueConfig) *Queue {
	s.lock()
	defer s.unlock()
	q, err := s.addQueue(name, config.applyDefaults())
	if err != nil {
		panic(fmt.Sprintf("sqstest: create queue %q: %s", name, err.message))
	}
	return q
}

func validateQueueName(name string, fifo bool) *apiError {
	stem, hasSuffix := strings.CutSuffix(name, fifoSuffix)
	switch {
	case isIdentifier(stem) && len(name) <= maxIdentifierLength && hasSuffix == fifo:
		return nil
	case fifo:
		return newParameterError("The name of a FIFO queue can only include alphanumeric characters, hyphens, or " +
			"underscores, must end with .fifo suffix and be 1 to 80 in length.")
	default:
		return newParameterError("Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length")
	}
}

func (s *Server) addQueue(name string, config QueueConfig) (*Queue, *apiError) {
	now := s.scheduler.now
	q := &Queue{
		server: s, name: name, account: config.Account, fifo: strings.HasSuffix(name, fifoSuffix), createdAt: now, modifiedAt: now,
		quotas: map[string]*rate.Limiter{}, tags: map[string]string{},
	}
	if s.queues[q.getPath()] != nil {
		return nil, newError("QueueNameExists", "A queue already exists with the same name")
	}
	if err := cmp.Or(validateQueueName(name, q.fifo), config.validateFor(q)); err != nil {
		return nil, err
	}
	s.createdCount++
	q.serial = s.createdCount
	q.config.Store(&config)
	q.retentionTimer.handler = q
	q.received, q.groups = map[uint64]*message{}, map[string]*group{}
	q.fairScheduler.tenants = map[string]*tenant{}
	s.queues[q.getPath()] = q
	return q, nil
}

func (q *Queue) getPath() string { return q.account + "/" + q.name }

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

// URL returns the queue's URL, which is the same on every transport. Its host does not resolve, unless
// [Server.SetBaseURL] has replaced it.
func (q *Queue) URL() string { return q.server.settings.Load().baseURL + "/" + q.getPath() }

// ARN returns the queue's ARN.
func (q *Queue) ARN() string { return arnPrefix + q.account + ":" + q.name }

// Send puts a message on the queue for each body, as [Queue.Put] does.
func (q *Queue) Send(bodies ...string) {
	for _, body := range bodies {
		q.Put(Message{Body: body})
	}
}

// Put sends a message and returns its id. It panics if SQS would reject the message, except that on a FIFO queue
// the group defaults to "default" and the deduplication id may be omitted.
func (q *Queue) Put(m Message) string {
	if q.fifo {
		m.GroupID = cmp.Or(m.GroupID, "default")
	}
	body := acquireBuffer().appendRaw(m.Body)
	defer body.release()
	input := sendInput{Message: m, body: body.bytes}
	c, err := q.buildContent(&input)
	if err = cmp.Or(err, q.validateEntry(&input)); err != nil {
		panic(fmt.Sprintf("sqstest: put on queue %q: %s", q.name, err.message))
	}
	q.server.lock()
	defer q.server.unlock()
	return q.enqueueContent(c, cmp.Or(m.Delay, q.config.Load().Delay)).messageID
}

// Stats returns the queue's counts.
func (q *Queue) Stats() Stats {
	q.server.lock()
	defer q.server.unlock()
	stats, counts := q.stats, q.countByState
	stats.Visible, stats.InFlight, stats.Delayed = counts[stateVisible], counts[stateInFlight], counts[stateDelayed]
	return stats
}

// Duplicate makes a standard queue deliver a message one extra time: as soon as the message is in flight, the next
// receive returns it again, with a new receipt handle. Duplicate reports whether the message is on the queue, which
// it searches from the oldest message. It panics on a FIFO queue.
func (q *Queue) Duplicate(id string) bool {
	if q.fifo {
		panic(fmt.Sprintf("sqstest: Duplicate requires a standard queue, and %q is FIFO", q.name))
	}
	q.server.lock()
	defer q.server.unlock()
	for m := range iterateList[*message](&q.messages) {
		if m.id != id {
			continue
		}
		m.pendingDuplicates = 2
		if m.state == stateInFlight {
			m.pendingDuplicates = 1
			m.setState(stateVisible)
		}
		return true
	}
	return false
}

// OnDelete has observe called for each message that a request deletes, before the response is sent. Calls can be
// concurrent, and may use the queue. It replaces any earlier observer.
func (q *Queue) OnDelete(observe func(Record)) {
	q.server.lock()
	defer q.server.unlock()
	q.deleteObserver = observe
}

// WaitEmpty waits until no message is visible, in flight or delayed. It returns an error if ctx ends first, or if
// messages reached the end of the retention period meanwhile: in virtual time, that is how the queue of a stalled
// consumer becomes empty.
func (q *Queue) WaitEmpty(ctx context.Context) error {
	s := q.server
	s.lock()
	defer s.unlock()
	if q.emptySignal == nil {
		q.emptySignal = make(chan struct{})
	}
	signal, expiredBefore := q.emptySignal, q.stats.Expired
	q.markChanged()
	s.waitUnlocked(ctx, signal)

	if q.emptySignal == signal {
		return fmt.Errorf("sqstest: queue %q still holds %d messages: %w", q.name, q.messages.Len(), ctx.Err())
	}
	if expiredCount := q.stats.Expired - expiredBefore; expiredCount > 0 {
		return fmt.Errorf("sqstest: %d messages expired on queue %q", expiredCount, q.name)
	}
	return nil
}

// waitUnlocked releases the lock until signal is closed or ctx ends. The server's timers run meanwhile.
func (s *Server) waitUnlocked(ctx context.Context, signal <-chan struct{}) {
	s.scheduler.blockedCount++
	s.unlock()
	select {
	case <-signal:
	case <-ctx.Done():
	}
	s.lock()
	s.scheduler.blockedCount--
}

// wakeWaiters completes the polls and the WaitEmpty calls that can now return.
func (q *Queue) wakeWaiters() {
	for p := getFront[poll](&q.waitingPolls); p != nil && (q.deleted || p.tryReceive()); p = getFront[poll](&q.waitingPolls) {
		p.onDeadline()
	}
	if q.emptySignal != nil && q.messages.Len() == 0 && q.pendingNotifications == 0 {
		close(q.emptySignal)
		q.emptySignal = nil
	}
	q.changed = false
}
