package simtest_test

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs/sqstest"
)

var (
	firstSeed      = flag.Uint64("first", 1, "the simulation's first seed")
	seeds          = flag.Uint64("seeds", 400, "how many seeds the simulation runs")
	allEvents      = flag.Bool("events", false, "report the events of all messages of a failed seed")
	maxFailedSeeds = flag.Int("failures", 5, "after how many failed seeds the simulation stops")
)

const (
	// maxVirtualTime exceeds the delay that the random failures of any seed can cause.
	maxVirtualTime = 13 * time.Hour
	restartDelay   = time.Second
	// minSeedsForCoverage is the number of seeds from which the shares of the active checks are meaningful.
	minSeedsForCoverage = 100
	activePrefix        = "check is active: "
	// maxTrafficRounds bounds the rounds of valid messages that follow a scenario's own messages.
	maxTrafficRounds = 120
	// maxPasses exceeds the local retries of one delivery in the longest outage.
	maxPasses = 5000
)

// TestSimulation runs the seeds on all cores. With -v it prints how often each check applied.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the live heap is small, so the default collects too often
	*seeds = flowtest.LimitIfShort(*seeds, 60)
	total := summary{seedCounts: map[string]int{}}
	var startedSeeds atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := startedSeeds.Add(1); n <= *seeds && total.getFailedSeeds() < *maxFailedSeeds; n = startedSeeds.Add(1) {
				total.add(simulateSeed(t, *firstSeed+n-1))
			}
		})
	}
	workers.Wait()
	t.Log(total.format())
	for _, check := range []string{checkStall, checkLatency, checkInFlight, checkMissingDelete} {
		if count := uint64(total.seedCounts[activePrefix+check]); *seeds >= minSeedsForCoverage && !t.Failed() && 5*count < 4**seeds {
			t.Errorf("the check %q is active in only %d of %d seeds", check, count, *seeds)
		}
	}
}

func simulateSeed(t *testing.T, seed uint64) (sim *simulation) {
	sim = &simulation{seed: seed, messagesByID: map[int]*message{}}
	sim.counters = map[string]bool{}
	// Virtual time does not advance while a goroutine spins or waits for a mutex, so this timer is outside the bubble.
	defer time.AfterFunc(2*time.Minute, func() {
		debug.SetTraceback("all")
		panic("deadlock in " + sim.formatReport())
	}).Stop()
	defer func() {
		if recovered := recover(); recovered != nil {
			sim.reportViolation("goroutines", "%v", recovered)
		}
		if len(sim.violations) > 0 {
			t.Error(sim.formatReport())
		}
	}()
	synctest.Test(t, func(*testing.T) {
		sim.initialize()
		sim.run()
		sim.checkFinalState()
		sim.logQueueEvents()
	})
	return sim
}

func (sim *simulation) initialize() {
	d := newRandomSource(sim.seed, 0)
	sim.scenario = newScenario(d)
	sim.random, sim.remaining, sim.startTime = d, sim.scenario, time.Now()
	sim.ctx, sim.abort = context.WithCancel(context.Background())
	sim.countCoverage(fmt.Sprint("failure model: ", sim.Model))
	if sim.Outage.Duration > 0 {
		sim.countCoverage("a stage had an outage: " + string(sim.Outage.Pattern))
	}
	sim.server = sqstest.New()
	sim.server.SetLatency(sim.Latency)
	sim.client = sim.server.Client(func(o *awssqs.Options) {
		if sim.UsesSDK { // anonymous credentials select the SDK's operations
			o.Credentials = aws.AnonymousCredentials{}
		}
	})

	suffix := map[bool]string{true: ".fifo"}
	sim.dead.Queue = sim.server.CreateQueue("dead"+suffix[sim.FIFO], sqstest.QueueConfig{})
	sim.out.Queue = sim.server.CreateQueue("out"+suffix[d.oneIn(2)], sqstest.QueueConfig{})
	config := sqstest.QueueConfig{Visibility: sim.Visibility}
	sim.applyServerLimits(&config)
	if sim.MaxReceives > 0 {
		config.DeadLetterQueue, config.MaxReceives = sim.dead.Queue, sim.MaxReceives
	}
	sim.in = sim.server.CreateQueue("in"+suffix[sim.FIFO], config)
	sim.in.OnDelete(sim.checkDeletion)
	sim.installFaults(d)

	last := map[int]*message{}
	for i := range sim.Messages {
		m := sim.addMessage(i, d.IntN(sim.Keys))
		if sim.FIFO {
			m.predecessor, last[m.key] = last[m.key], m
		}
	}
	if sim.Model == attributedFailures {
		sim.assignDefects(d)
	}
}

// run sends the messages, and restarts the consumers until the queue is empty.
func (sim *simulation) run() {
	ctx := sim.ctx
	var consumers sync.WaitGroup
	for consumerIndex := range sim.Consumers {
		consumers.Go(func() {
			for instance := 0; ctx.Err() == nil; instance++ {
				newConsumer(sim, consumerIndex, instance).run(ctx)
				_ = sleep(ctx, restartDelay)
			}
		})
	}
	consumers.Go(sim.monitorProgress)
	sim.sendMessages()
	var isEmpty bool
	if sim.Model == attributedFailures {
		isEmpty = sim.sendTrafficUntilEmpty()
	} else {
		isEmpty = sim.waitUntilEmpty(maxVirtualTime)
	}
	if isEmpty && ctx.Err() == nil {
		isEmpty = sim.sendLastMessages()
	}
	if !isEmpty && ctx.Err() == nil {
		var oldest *message
		if remaining := sim.in.Messages(); len(remaining) > 0 {
			oldest = sim.findMessage(remaining[0].Body)
		}
		sim.reportMessageViolation("progress", oldest, "the queue is not empty: %+v", sim.in.Stats())
	}
	sim.abort()
	consumers.Wait()
}

func (sim *simulation) sendMessages() {
	d := newRandomSource(sim.seed, 1)
	gap := pick(d, 0, 0, 30*time.Millisecond, 25*time.Second)
	if sim.Outage.Duration > 0 && !d.oneIn(4) {
		gap = min(gap, 30*time.Millisecond)
	}
	for i, m := range sim.messages {
		if i == sim.Outage.MessagesBefore {
			time.Sleep(sim.Outage.Start - sim.getElapsedTime())
		}
		if gap > 0 && d.oneIn(8) {
			time.Sleep(d.pickDuration(gap))
		}
		sim.withLock(func() { m.duplicated = sim.Faults == allFaults && !sim.FIFO && d.oneIn(10) })
		sim.sendMessage(m)
	}
}

func (sim *simulation) sendMessage(m *message) {
	sim.withLock(func() {
		m.isSent = true
		sim.recordActivity()
		sim.applyExemptions()
	})
	id := sim.in.Put(sqstest.Message{Body: m.getBody(), GroupID: strconv.Itoa(m.key)})
	if m.duplicated {
		sim.in.Duplicate(id)
	}
}

// sendTrafficUntilEmpty sends rounds of valid messages after the outage, and reports whether the queue became empty.
// Poison messages are suspended until other messages succeed in their stage.
func (sim *simulation) sendTrafficUntilEmpty() bool {
	interval := time.Duration(sim.getAttemptLimit()) * sim.Visibility
	if sim.waitUntilEmpty(max(sim.Outage.Start+sim.Outage.Duration-sim.getElapsedTime(), 0) + interval) {
		return true
	}
	// A step of 5 gives each message a Dedup key of its own, and gives each round a message for every Filter and Route.
	// Filters repeat after four messages, so with five, a consumer that gets only the first of each round sees every kind too.
	const step, messagesPerRound = 5, 5
	id := sim.Messages + sim.Keys
	for round := 0; round < maxTrafficRounds && sim.ctx.Err() == nil; round++ {
		for range messagesPerRound {
			id += step
			sim.sendMessage(sim.addMessage(id, id))
		}
		if sim.waitUntilEmpty(interval) {
			return true
		}
		interval = min(interval*5/4, 10*time.Minute) // a hidden message can take hours to return
	}
	return sim.waitUntilEmpty(maxVirtualTime)
}

// sendLastMessages sends valid messages after the exemptions that cover all messages have ended, to check that the consumers have
// recovered. It reports whether the queue became empty.
func (sim *simulation) sendLastMessages() bool {
	const firstID = 5000 // above those of all other messages
	var delay time.Duration
	sim.withLock(func() { delay = max(sim.allLateUntil, sim.allDisturbedUntil) - sim.getElapsedTime() })
	if delay <= 0 || sleep(sim.ctx, delay+sampleInterval) != nil {
		return true
	}
	for id := firstID; id < firstID+10; id += 5 {
		m := sim.addMessage(id, id)
		if sim.Faults == allFaults { // a batch waits for a round trip, and the source's estimate of that includes a delayed response
			sim.withLock(func() { sim.allowDelay(m, 2*sim.Visibility) })
		}
		sim.sendMessage(m)
	}
	return sim.waitUntilEmpty(maxVirtualTime)
}

func (sim *simulation) waitUntilEmpty(timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(sim.ctx, timeout)
	defer cancel()
	return sim.in.WaitEmpty(ctx) == nil
}

// checkFinalState runs the checks that depend on which faults occurred during the whole run.
func (sim *simulation) checkFinalState() {
	stats := sim.in.Stats()
	for _, m := range sim.messages {
		if stats.Visible+stats.InFlight == 0 && !sim.mayBeDeleted(m) {
			sim.reportMessageViolation("loss", m, "message %d was removed from the queue before it was complete", m.id)
		}
	}
	if sim.Model == attributedFailures {
		sim.checkDeadLetters()
	}
	sim.checkRedeliveries()
	isOnlyStopped := sim.Faults == noFaults && sim.remaining == sim.scenario && !sim.mayReleaseFinal && sim.server.Requests().Throttled == 0
	if dead := sim.dead.Stats().Sent; dead > 0 && sim.MaxReceives == 1 && isOnlyStopped {
		sim.reportViolation("last receive", "a stop sent %d messages to the dead-letter queue", dead)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
