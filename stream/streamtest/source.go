package streamtest

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// source is a broker that delivers a test's inputs on a schedule.
type source[T any] struct {
	config
	inputs    []Input[T]
	runtime   *broker.Source[T]
	startTime time.Time

	mu             sync.Mutex
	schedule       []scheduledDelivery
	outcomes       []stream.Outcome
	attempts       []int
	unsettledCount int
}

type scheduledDelivery struct {
	at    time.Duration
	index int
}

type message[T any] struct {
	broker.Message[T]
	source *source[T]
	index  int
}

func newSource[T any](p *stream.Pipeline, inputs []Input[T], c config) (*source[T], stream.Stream[T]) {
	runtime, out := broker.NewSource[T](p, broker.Config{Kind: "streamtest.Source"})
	s := &source[T]{
		config: c, inputs: inputs, runtime: runtime, attempts: make([]int, len(inputs)),
		outcomes: slices.Repeat([]stream.Outcome{{Status: stream.Released}}, len(inputs)), // until each is settled
	}
	for i, input := range inputs {
		s.schedule = append(s.schedule, scheduledDelivery{input.At, i})
	}
	runtime.GetStage().RunService(func(context.Context, <-chan struct{}) { s.run() })
	return s, out
}

func (s *source[T]) run() {
	defer s.runtime.End()
	var deadline timer.Deadline
	s.startTime = time.Now()
	for draining, _ := s.runtime.GetStage().GetContexts(); draining.Err() == nil; {
		messages, next, isOver := s.takeDue()
		if s.runtime.Deliver(messages...); isOver {
			return
		}
		// With nothing scheduled, only a settlement can lead to another delivery.
		s.runtime.SetFlow(broker.Flow{IsIdle: true, IsAtCapacity: next.IsZero()})
		select {
		case <-deadline.ResetTo(next):
		case <-s.runtime.GetNotifications():
		case <-draining.Done():
		}
	}
}

// takeDue returns the messages to deliver now, when to check again, and whether the input ends after these messages.
func (s *source[T]) takeDue() (messages []*broker.Message[T], next time.Time, isOver bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	elapsed := time.Since(s.startTime)
	slices.SortStableFunc(s.schedule, func(a, b scheduledDelivery) int { return cmp.Compare(a.at, b.at) })
	for ; len(s.schedule) > 0 && s.schedule[0].at <= elapsed; s.schedule = s.schedule[1:] {
		index := s.schedule[0].index
		s.attempts[index]++
		s.unsettledCount++
		m := &message[T]{source: s, index: index}
		m.Value, m.ID, m.Attempt, m.Acknowledger = s.inputs[index].Value, strconv.Itoa(index), s.attempts[index], m
		addRedeliveries(&m.Value, m.Attempt-1)
		messages = append(messages, &m.Message)
	}
	if len(s.schedule) > 0 {
		next = s.startTime.Add(s.schedule[0].at)
	}
	if s.endAt > 0 {
		return messages, timer.PickEarliest(next, s.startTime.Add(s.endAt)), elapsed >= s.endAt
	}
	return messages, next, len(s.schedule) == 0 && (s.maxAttempts <= 1 || s.unsettledCount == 0)
}

func (m *message[T]) Settle(outcome stream.Outcome) {
	s := m.source
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[m.index] = outcome
	s.unsettledCount--
	if s.maxAttempts <= 1 {
		return
	}
	if delay := s.redeliveryDelay; outcome.Status != stream.Done && m.Attempt < s.maxAttempts {
		if outcome.Delayed {
			delay = outcome.Delay
		}
		s.schedule = append(s.schedule, scheduledDelivery{time.Since(s.startTime) + delay, m.index})
	}
	s.runtime.Notify()
}

// addRedeliveries updates the field ReceiveCount of a value that has one. It uses reflection so that this package compiles no client.
func addRedeliveries[T any](value *T, count int) {
	if message := reflect.ValueOf(value).Elem(); count > 0 && message.Kind() == reflect.Struct {
		if field, ok := message.Type().FieldByName("ReceiveCount"); ok && field.Type.Kind() == reflect.Int {
			if receiveCount, err := message.FieldByIndexErr(field.Index); err == nil {
				receiveCount.SetInt(max(receiveCount.Int(), 1) + int64(count))
			}
		}
	}
}
