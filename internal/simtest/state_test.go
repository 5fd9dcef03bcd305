package simtest_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs/sqstest"
)

// simulation holds the queues of one seed, and an independent record of what happened to each message.
type simulation struct {
	scenario
	journal
	seed      uint64
	startTime time.Time
	server    *sqstest.Server
	client    *awssqs.Client
	in        *sqstest.Queue
	out, dead queueHistory
	ctx       context.Context // ends when a message is in a livelock, which would otherwise run until the seed times out
	abort     context.CancelFunc

	mu                        sync.Mutex // guards the fields below, and the records of consumers, stages and keyMonitors
	random                    randomSource
	messages                  []*message
	messagesByID              map[int]*message
	remaining                 scenario // the remaining budgets of Failures and SlowCalls
	consumerInstances         []*consumer
	mayReleaseFinal           bool // a stage releases messages even on their final receive
	hasDeadLetter, hasTenants bool // in any consumer

	secondaryMessages []*message
	keyFuncs          []func(part) int // of all keyed stages
	keyGroupVersion   int

	running                                            int
	lastActivity                                       time.Duration
	allLateUntil, allDisturbedUntil, intakePausedUntil time.Duration
}

type message struct {
	exemptions
	progress
	id, key           int
	keyGroup          int // see updateKeyGroups
	isSent            bool
	predecessor       *message // in its FIFO group
	deliveries        []*delivery
	deleted           bool // or moved by the redrive policy
	deletedAt         time.Time
	duplicated        bool // SQS delivers it twice at once
	mayBeReleasedLate bool // see markLateChanges
	mayLoseLease      bool
	isOvertaken       bool // its successor began after its final receive, so it must not be attempted again

	// For attributedFailures:
	defect       *defect
	attemptCount int  // the calls that it failed, other than for another message's defect
	isEndangered bool // it failed for another message's defect, or in an outage
}

// delivery is one receipt of a message by a consumer.
type delivery struct {
	*message
	owner             *consumer
	receiveCount      int
	settleCount       int
	passCount         int         // how often the source has emitted it; 0 if the graph cannot observe that
	companions        []*delivery // see recordCompanions
	hasFailed         bool
	failedAloneIn     *stage // where and when it last failed in a call of its own
	failedAloneAt     time.Time
	hasFailedAsPoison bool
	wasJoined         bool // a Via joined it with another message
}

// part is the item type of every graph. Its path distinguishes the copies that Tee and FlatMap make.
type part struct {
	*delivery
	path string
}

func (p part) child(stage string, i int) part {
	return part{p.delivery, p.path + "/" + stage + "." + strconv.Itoa(i)}
}

// String returns a name that is the same in every delivery of the message.
func (p part) String() string { return strconv.Itoa(p.id) + p.path }

// completionCheck reports whether all callbacks for a part, downstream of some point of a graph, have succeeded.
type completionCheck func(part) bool

// queueHistory caches the set of bodies that a queue has ever stored.
type queueHistory struct {
	*sqstest.Queue
	bodies      map[string]bool
	cachedCount int
}

func (a *queueHistory) containsBody(body string) bool {
	if !a.bodies[body] && a.Stats().Sent > a.cachedCount {
		history := a.History()
		a.bodies, a.cachedCount = map[string]bool{}, len(history)
		for _, r := range history {
			a.bodies[r.Body] = true
		}
	}
	return a.bodies[body]
}

func (sim *simulation) withLock(f func()) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	f()
}

func (sim *simulation) findMessage(body string) *message {
	id, _ := strconv.Atoi(body)
	return sim.messagesByID[id]
}

func (sim *simulation) addMessage(id, key int) *message {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	m := &message{id: id, key: key}
	sim.messages, sim.messagesByID[id] = append(sim.messages, m), m
	return m
}

func (sim *simulation) getElapsedTime() time.Duration { return time.Since(sim.startTime) }

func (sim *simulation) isDeadLettered(m *message) bool {
	return sim.dead.containsBody(m.getBody())
}

func (m *message) getBody() string { return strconv.Itoa(m.id) }

func (d *delivery) isFinished() bool { return (*d.owner.isComplete)(part{delivery: d}) }

// isSuperseded reports whether the message was delivered again, which proves that the lease of d has ended.
func (d *delivery) isSuperseded() bool {
	return !d.duplicated && !d.mayBeReleasedLate && slices.ContainsFunc(d.deliveries, func(o *delivery) bool { return o.receiveCount > d.receiveCount })
}

// mayBeDeleted reports whether one delivery of m is complete, or m is in the dead-letter queue.
func (sim *simulation) mayBeDeleted(m *message) bool {
	return slices.ContainsFunc(m.deliveries, (*delivery).isFinished) || sim.isDeadLettered(m)
}

func (sim *simulation) checkDeletion(r sqstest.Record) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	m := sim.findMessage(r.Body)
	if !sim.mayBeDeleted(m) {
		sim.reportMessageViolation("loss", m, "message %d was deleted before all of its callbacks had succeeded", m.id)
	}
	m.deleted, m.deletedAt = true, time.Now()
	sim.recordActivity()
}

func (sim *simulation) recordActivity() { sim.lastActivity = sim.getElapsedTime() }

// consumeBudget decrements a positive budget with probability 1/oneIn, and reports whether it did.
func (sim *simulation) consumeBudget(budget *int, oneIn int) bool {
	if *budget == 0 || !sim.random.oneIn(oneIn) {
		return false
	}
	*budget--
	return true
}
