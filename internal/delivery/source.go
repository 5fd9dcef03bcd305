package delivery

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/keysem"
	"github.com/sluice/sluice/internal/suspension"
)

// Redelivery is what a broker does with a message that is not done.
type Redelivery uint8

// The kinds of redelivery. Package broker documents them.
const (
	Unordered Redelivery = iota
	Ordered
	Never
)

// Config describes a broker. Package broker documents the fields.
type Config struct {
	Address             string
	Redelivery          Redelivery
	CanHold             bool
	ConfirmAttemptLimit func(ctx context.Context, limit int) bool
}

// Source buffers a broker's messages and emits them. It has two goroutines: the emitter, which may block on the output,
// and the scheduler, which does everything that must not wait for that.
type Source struct {
	Config
	Stage *engine.Stage
	State *engine.Source

	backoff func(attempt int) time.Duration // the user's, or nil

	isAtCapacity, isEnding, isClosed atomic.Bool
	hasFailureStreak, isIntakePaused atomic.Bool // copies of what intake says
	needsPurge                       atomic.Bool
	unsettledCount, taskCount        atomic.Int64
	skippedCount                     atomic.Int64
	suspendedCount, suspendedBytes   atomic.Int64
	extraPartCount                   atomic.Int64 // the suspended parts beyond the first of each message
	schedulerSignal, deadLetterSlots chan struct{}

	mu             sync.Mutex
	keys           *keysem.Semaphore[string, *Message]
	ready          readyQueue // new messages that hold their key's permit
	retries        readyQueue // messages that pass through the graph again, before those of ready
	delayed        []*Message
	intake         suspension.Intake
	deferredUntil  time.Time
	attempts       attemptLog
	deliveredCount uint64
}

// NewSource makes stage a source that emits each message as one item. The messages' values are of type *T.
func NewSource[T any](stage *engine.Stage, config Config) (*Source, *engine.Edge[T]) {
	s, output := newSource[T](stage, config)
	s.State.MessageType = reflect.TypeFor[T]()
	s.startOnRun(false, func(messages []*Message) {
		output.Put(ack.Item[T]{Value: *messages[0].Handle.Value.(*T), Handle: &messages[0].Handle})
	})
	return s, output
}

// NewRunSource is NewSource that emits all available messages of a key as one item.
func NewRunSource[T any](stage *engine.Stage, config Config) (*Source, *engine.Edge[[]T]) {
	s, output := newSource[[]T](stage, config)
	s.State.MessageType, output.Properties.CardinalityChanged = reflect.TypeFor[T](), true
	s.startOnRun(true, func(messages []*Message) {
		values, batch := make([]T, len(messages)), &ack.Batch{Ordered: true}
		for i, m := range messages {
			values[i] = *m.Handle.Value.(*T)
			batch.Add(&m.Handle)
		}
		batch.Values = slices.Clone(values)
		output.Put(ack.Item[[]T]{Value: values, Handle: batch})
	})
	return s, output
}

func newSource[T any](stage *engine.Stage, config Config) (*Source, *engine.Edge[T]) {
	s := &Source{
		Config: config, Stage: stage, State: engine.NewBrokerSource(stage), keys: keysem.New[string, *Message](1), attempts: attemptLog{},
		schedulerSignal: make(chan struct{}, 1), deadLetterSlots: make(chan struct{}, maxConcurrentDeadLetters),
	}
	s.keys.OnSuspend = func(m *Message, delta int) { s.countSuspended(m, delta) }
	s.backoff = engine.RedeliverSetting.Get(&stage.Options, stage.Pipeline.Backoff)
	output := engine.AddOutput[T](stage)
	output.Properties.FromBroker, output.Properties.CountsTowardPrefetch, output.Properties.BlocksSuccessors = true, true, true
	stage.Metrics.AddReporter(s.amendSnapshot)
	return s, output
}

func (s *Source) startOnRun(emitsRuns bool, emit func([]*Message)) {
	s.Stage.OnStart(func() {
		scheduler := &scheduler{source: s}
		s.Stage.Activity.Go(func() { s.runEmitter(emitsRuns, emit) }, nil)
		s.Stage.Activity.Go(scheduler.run, nil)
	})
}

// Deliver takes the messages of one response in one step, so that none can fail before its successors are known.
// isLast says that End follows.
func (s *Source) Deliver(messages []*Message, isLast bool) {
	if len(messages) == 0 {
		return
	}
	s.unsettledCount.Add(int64(len(messages)))
	now := time.Now()
	s.Stage.Pipeline.LastReceiveTime.Store(now.UnixNano())
	s.mu.Lock()
	if s.isClosed.Load() {
		s.mu.Unlock()
		lastFirst := slices.Clone(messages)
		slices.Reverse(lastFirst)
		s.releaseUnstarted(lastFirst)
		return
	}
	if isLast {
		s.markEnding()
	} else if !s.isEnding.Load() {
		s.State.MarkActive()
	}
	s.paceIntake(now, len(messages))
	for _, m := range messages {
		m.Bind()
		s.deliveredCount++
		m.sequence, m.receivedAt = s.deliveredCount, now
		m.Attempt = max(m.Attempt, 1)
		m.source.Store(s)
		hasPermit := true
		if m.Key != "" {
			if m.Attempt > 1 {
				s.attempts.restore(m)
			}
			m.keyQueue, hasPermit = s.keys.Acquire(m.Key, m)
		}
		if hasPermit {
			s.enqueue(&s.ready, m)
		}
	}
	s.mu.Unlock()
	s.Stage.Activity.Wake()
}

func (s *Source) enqueue(queue *readyQueue, m *Message) {
	m.Handle.AddWaiting(+1)
	queue.Push(m)
}

// SetFlow publishes what the broker will do next. isAtCapacity says that only settlement lets it continue.
func (s *Source) SetFlow(refillThreshold int, isIdle, isAtCapacity bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isEnding.Load() {
		s.isAtCapacity.Store(isAtCapacity)
		s.State.SetFlow(refillThreshold, isIdle)
	}
}

// End records that the broker expects no more messages.
func (s *Source) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markEnding()
}

// markEnding wakes the emitter first, so that the source does not seem idle while it has messages to emit.
func (s *Source) markEnding() {
	s.isEnding.Store(true)
	s.isAtCapacity.Store(true) // so that batches do not wait for more
	s.Stage.Activity.Wake()
	s.State.SetFlow(0, true)
	s.wakeScheduler()
}

// CountUnsettled returns the number of messages that were delivered and have no outcome yet.
func (s *Source) CountUnsettled() int { return int(s.unsettledCount.Load()) }

// CountSkipped returns the number of messages that were released because an earlier one of their key was not done.
func (s *Source) CountSkipped() int64 { return s.skippedCount.Load() }

func (s *Source) runEmitter(emitsRuns bool, emit func([]*Message)) {
	defer s.Stage.Lifecycle.Drain() // ends the scheduler, and the broker's own goroutines
	var messages []*Message
	for lifecycle := &s.Stage.Lifecycle; ; {
		if lifecycle.IsDraining() {
			s.purge()
		}
		if messages = s.takeNext(messages[:0], emitsRuns); len(messages) > 0 {
			head := messages[0]
			emit(messages)
			head.Handle.AddWaiting(-1) // after the edge has counted it, so that it never seems to have been taken
			clear(messages)
			continue
		}
		// At the end of its input, the source stays open for local retries while messages are unsettled.
		mayClose := lifecycle.IsHalted() || s.isEnding.Load() && (lifecycle.IsDraining() || s.unsettledCount.Load() == 0)
		if s.isClosed.Load() || mayClose && s.closeIfEmpty() {
			return
		}
		s.Stage.Activity.Wait(nil)
	}
}

// takeNext appends the next message to emit, with the later ones of its key if emitsRuns.
func (s *Source) takeNext(messages []*Message, emitsRuns bool) []*Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	isDraining := s.Stage.Lifecycle.IsDraining()
	var head *Message
	switch {
	case s.State.IsPaused() && !isDraining:
		return messages
	case s.retries.Len() > 0:
		head = s.retries.Pop()
	case s.ready.Len() > 0:
		head = s.ready.Pop()
	default:
		return messages
	}
	head.beginPass()
	messages, head.run = append(messages, head), nil
	for emitsRuns && head.keyQueue != nil && head.keyQueue.Len() > 0 {
		if head.keyQueue.At(0).isUnavailable() { // it would have the whole run skipped, on every pass
			break
		}
		m := s.keys.AcquireNext(head.keyQueue)
		m.beginPass()
		messages = append(messages, m)
	}
	if len(messages) > 1 {
		r := &run{members: slices.Clone(messages), statuses: make([]ack.Status, len(messages)), pendingCount: len(messages)}
		for _, m := range messages {
			m.run = r
		}
	}
	return messages
}

func (s *Source) closeIfEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isEmpty := s.ready.Len() == 0 && s.retries.Len() == 0 && len(s.delayed) == 0 && s.keys.CountQueued() == 0
	if isEmpty {
		s.isClosed.Store(true)
	}
	return isEmpty
}
