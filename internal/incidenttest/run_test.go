package incidenttest_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

var errFailed = errors.New("failed by the incident")

type kind uint8

const (
	valid    kind = iota
	affected      // valid, but its latency is not reported
	poison
)

type message struct {
	sentAt         time.Duration
	kind           kind
	key            int
	doneAt, deadAt time.Duration // zero until then
}

// call is what an incident knows when it decides whether a call fails.
type call struct {
	now                      time.Duration
	messages                 []*message
	replicaIndex, stageIndex int
	concurrentCount          int // the calls that the replica is making, including this one
	random                   *rand.Rand
}

type deploy struct {
	at           time.Duration
	replicaIndex int
}

// graph selects the stages after the source.
type graph uint8

const (
	oneStage    graph = iota
	twoStages         // in sequence
	twoBranches       // poison messages take the second
)

// incident is a load and a pattern of failures. Zero fields have the defaults that run applies.
type incident struct {
	name     string
	messages []message
	fails    func(call) bool
	duration time.Duration

	replicaCount, workerCount, attemptLimit int
	failureTime, successTime                time.Duration
	deploys                                 []deploy
	graph                                   graph
	batchSize, keyCount, messageSize        int
	isLog                                   bool // the broker does not redeliver, as in Kafka, and DeadLetter sets the limit
}

type result struct {
	deadCount, leftCount int           // valid messages
	latency              time.Duration // the worst of a valid message that is not affected
	poisonLife           time.Duration // the longest until a poison message was dead-lettered
	callCount            int
	peakSuspended        int // in any one source
	requestCount         int
}

type execution struct {
	incident
	opts      []stream.Option
	startTime time.Time
	server    *sqstest.Server
	queue     *sqstest.Queue
	log       chan int // the indexes of the messages, if isLog

	mu              sync.Mutex
	random          *rand.Rand
	unfinishedCount int
	result          result
}

// run returns when every message is done or dead, or the incident's duration has passed.
func (in incident) run(t *testing.T, opts ...stream.Option) (r result) {
	in.messages = slices.Clone(in.messages)
	slices.SortStableFunc(in.messages, func(a, b message) int { return cmp.Compare(a.sentAt, b.sentAt) })
	in.duration, in.replicaCount = cmp.Or(in.duration, time.Hour), cmp.Or(in.replicaCount, 1)
	in.workerCount, in.attemptLimit = cmp.Or(in.workerCount, 16), cmp.Or(in.attemptLimit, 3)
	in.failureTime, in.successTime = cmp.Or(in.failureTime, 10*time.Millisecond), cmp.Or(in.successTime, 10*time.Millisecond)
	synctest.Test(t, func(t *testing.T) {
		e := &execution{
			incident: in, opts: opts, startTime: time.Now(), server: sqstest.New(), log: make(chan int, len(in.messages)),
			random: rand.New(rand.NewPCG(1, 1)), unfinishedCount: len(in.messages),
		}
		r = e.run(t)
	})
	return r
}

func (e *execution) getTime() time.Duration { return max(time.Since(e.startTime), 1) }

func (e *execution) run(t *testing.T) result {
	e.server.SetLatency(20 * time.Millisecond)
	e.server.SetHistory(false)
	suffix := map[bool]string{true: ".fifo"}[e.keyCount > 0]
	dead := e.server.CreateQueue("dead"+suffix, sqstest.QueueConfig{})
	e.queue = e.server.CreateQueue("in"+suffix, sqstest.QueueConfig{DeadLetterQueue: dead, MaxReceives: e.attemptLimit})

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { e.sendMessages(ctx) })
	pipelines, stops := make([]*stream.Pipeline, e.replicaCount), make([]context.CancelFunc, e.replicaCount)
	startReplica := func(index int) {
		p := e.buildPipeline(index)
		replicaCtx, stop := context.WithCancel(ctx)
		pipelines[index], stops[index] = p, stop
		running.Go(func() { _ = p.Run(replicaCtx) }) // a call that is slower than the drain timeout is an error
	}
	for index := range e.replicaCount {
		startReplica(index)
	}
	deploys, deadCount := slices.SortedFunc(slices.Values(e.deploys), func(a, b deploy) int { return cmp.Compare(a.at, b.at) }), 0
	for isOver := false; !isOver; {
		time.Sleep(5 * time.Second)
		for ; len(deploys) > 0 && deploys[0].at <= e.getTime(); deploys = deploys[1:] {
			stops[deploys[0].replicaIndex]()
			startReplica(deploys[0].replicaIndex)
		}
		if count := dead.Stats().Sent; count > deadCount {
			for _, record := range dead.Messages() {
				e.recordDeath(record.Body)
			}
			deadCount = count
		}
		suspendedCount := pipelines[0].HealthSnapshot().Stages[0].Held
		e.mu.Lock()
		e.result.peakSuspended = max(e.result.peakSuspended, suspendedCount)
		isOver = e.unfinishedCount == 0 || e.getTime() >= e.duration
		e.mu.Unlock()
	}
	r := e.summarize()
	cancel()
	running.Wait()
	return r
}

func (e *execution) sendMessages(ctx context.Context) {
	for index := range e.messages {
		m := &e.messages[index]
		if delay := m.sentAt - time.Since(e.startTime); delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return
			}
		}
		switch {
		case e.isLog:
			e.log <- index
		case e.keyCount > 0:
			e.queue.Put(sqstest.Message{Body: strconv.Itoa(index), GroupID: strconv.Itoa(index % e.keyCount)})
		default:
			e.queue.Send(strconv.Itoa(index))
		}
	}
}

func (e *execution) findMessage(body string) *message {
	index, _ := strconv.Atoi(body)
	return &e.messages[index]
}

func (e *execution) recordDeath(body string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if m := e.findMessage(body); m.deadAt == 0 && m.doneAt == 0 {
		m.deadAt = e.getTime()
		e.unfinishedCount--
	}
}

func (e *execution) summarize() result {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.result
	r.requestCount = e.server.Requests().Total
	for _, m := range e.messages {
		switch {
		case m.kind == poison:
			r.poisonLife = max(r.poisonLife, m.deadAt-m.sentAt)
		case m.deadAt > 0:
			r.deadCount++
		case m.doneAt == 0:
			r.leftCount++
		case m.kind == valid:
			r.latency = max(r.latency, m.doneAt-m.sentAt)
		}
	}
	return r
}

func (e *execution) buildPipeline(replicaIndex int) *stream.Pipeline {
	opts := append([]stream.Option{stream.Logger(slog.New(slog.DiscardHandler))}, e.opts...)
	if e.isLog {
		opts = append(opts, stream.Intercept(stages.DeadLetter(e.attemptLimit, func(_ context.Context, m sqs.Message, _ string, _ error) error {
			e.recordDeath(m.Body)
			return nil
		})))
	}
	p := stream.New(opts...)
	messages := stages.Map(e.addSource(p), func(_ context.Context, m sqs.Message) (*message, error) { return e.findMessage(m.Body), nil })

	concurrentCount, workers := 0, stream.Workers(e.workerCount)
	process := func(stageIndex int, isLast bool, batch ...*message) error {
		e.mu.Lock()
		e.result.callCount++
		concurrentCount++
		hasFailed := e.fails(call{e.getTime(), batch, replicaIndex, stageIndex, concurrentCount, e.random})
		e.mu.Unlock()
		time.Sleep(map[bool]time.Duration{true: e.failureTime, false: e.successTime}[hasFailed])
		e.mu.Lock()
		defer e.mu.Unlock()
		if concurrentCount--; hasFailed {
			return errFailed
		}
		for _, m := range batch {
			if isLast && m.doneAt == 0 && m.deadAt == 0 {
				m.doneAt = e.getTime()
				e.unfinishedCount--
			}
		}
		return nil
	}
	addSink := func(in stream.Stream[*message], stageIndex int) {
		stages.AckSink(in, func(_ context.Context, m *message) error { return process(stageIndex, true, m) }, workers)
	}
	switch {
	case e.batchSize > 0:
		batches := stages.Batch(messages, e.batchSize, 50*time.Millisecond)
		stages.AckSink(batches, func(_ context.Context, batch []*message) error { return process(0, true, batch...) }, workers)
	case e.graph == twoStages:
		addSink(stages.Map(messages, func(_ context.Context, m *message) (*message, error) { return m, process(0, false, m) }, workers), 1)
	case e.graph == twoBranches:
		branches, rest := stages.Route(messages, func(m *message) kind { return m.kind }, []kind{poison})
		addSink(rest, 0)
		addSink(branches[poison], 1)
	default:
		addSink(messages, 0)
	}
	return p
}

type ignoredOutcome struct{}

func (ignoredOutcome) Settle(stream.Outcome) {}

func (e *execution) addSource(p *stream.Pipeline) stream.Stream[sqs.Message] {
	if !e.isLog {
		return sqs.Source(p, e.server.Client(), e.queue.Name(), sqs.Weigh(func(sqs.Message) int { return cmp.Or(e.messageSize, 1000) }))
	}
	source, output := broker.NewSource[sqs.Message](p, broker.Config{Kind: "log", Redelivery: broker.Never, HasKeys: true, CanHold: true})
	source.GetStage().RunService(func(context.Context, <-chan struct{}) {
		defer source.End()
		for draining, _ := source.GetStage().GetContexts(); ; {
			select {
			case index := <-e.log:
				id := strconv.Itoa(index)
				source.Deliver(&broker.Message[sqs.Message]{
					Value: sqs.Message{Body: id}, ID: id, Key: strconv.Itoa(e.messages[index].key), Acknowledger: ignoredOutcome{},
				})
			case <-draining.Done():
				return
			}
		}
	})
	return output
}
