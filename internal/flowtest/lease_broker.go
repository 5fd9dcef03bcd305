package flowtest

import (
	"context"
	"sync"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// LeaseBroker is a [Broker] that delivers through package broker, so that a test can end the lease of a message. It
// delivers every message as soon as it is enqueued, whatever the demand is.
type LeaseBroker struct {
	*Broker
	// Prepare, if set, is called with each message before it is delivered.
	Prepare func(*broker.Message[int])

	source   *broker.Source[int]
	messages sync.Map // the latest delivery of each value
}

// AddLeaseBroker adds a source of n messages, which arrive in one response.
func (h *Harness) AddLeaseBroker(n int, config broker.Config) (*LeaseBroker, stream.Stream[int]) {
	config.Kind = "LeaseBroker"
	source, out := broker.NewSource[int](h.Pipeline, config)
	b := &LeaseBroker{Broker: NewBroker(n), source: source}
	b.MaxResponseSize = max(n, b.MaxResponseSize)
	h.brokers = append(h.brokers, b.Broker)
	source.GetStage().RunService(func(context.Context, <-chan struct{}) { b.run() })
	return b, out
}

// GetMessage returns the latest delivery of message v.
func (b *LeaseBroker) GetMessage(v int) *broker.Message[int] {
	message, _ := b.messages.Load(v)
	return message.(*broker.Message[int])
}

func (b *LeaseBroker) run() {
	defer b.source.End()
	draining, _ := b.source.GetStage().GetContexts()
	for {
		deliveries, err := b.Receive(draining)
		var messages []*broker.Message[int]
		for _, d := range deliveries {
			message := &broker.Message[int]{
				Value: d.Value, ID: d.ID, Key: d.Group, Attempt: d.Attempt, AttemptLimit: b.MaxAttempts, Acknowledger: settleFunc(d.Settle),
			}
			if b.Prepare != nil {
				b.Prepare(message)
			}
			b.messages.Store(d.Value, message)
			messages = append(messages, message)
		}
		if b.source.Deliver(messages...); err != nil {
			return
		}
		b.source.SetFlow(broker.Flow{IsIdle: true})
	}
}

type settleFunc func(stream.Outcome)

func (f settleFunc) Settle(outcome stream.Outcome) { f(outcome) }
