// Package flowtest provides the fixtures that the tests of the kernel and the operators share: a fake broker, and a
// harness that runs a pipeline in virtual time.
package flowtest

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/stream"
)

// Broker is a source of consecutive integers from zero that records the outcome of each delivery. Set its fields
// before Run.
type Broker struct {
	MaxResponseSize int              // the maximum number of messages that Receive returns
	Group           func(int) string // if set, returns the FIFO group of a message
	Redeliver       bool             // requeue messages whose outcome is not Done
	MaxAttempts     int              // if positive, the delivery after which Redeliver no longer requeues a message
	Unbounded       bool             // on an empty queue, Receive blocks instead of returning io.EOF

	mu               sync.Mutex
	queue            []int
	history          []string
	outcomes         map[int]stream.Outcome
	unsettledCount   int
	settlementErrors []string
	receiveCount     int
	changed          chan struct{}
}

// NewBroker returns a broker that holds n messages.
func NewBroker(n int) *Broker {
	b := &Broker{MaxResponseSize: 10, outcomes: map[int]stream.Outcome{}, changed: make(chan struct{}, 1)}
	b.Send(n)
	return b
}

// Send enqueues the next n integers.
func (b *Broker) Send(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for range n {
		b.queue = append(b.queue, len(b.history))
		b.history = append(b.history, "")
	}
	b.notifyReceiver()
}

func (b *Broker) notifyReceiver() { wakeup.Send(b.changed) }

// Receive implements [stream.Source].
func (b *Broker) Receive(ctx context.Context) ([]stream.Delivery[int], error) {
	for ctx.Err() == nil {
		if response, err := b.dequeueResponse(); len(response) > 0 || err != nil {
			return response, err
		}
		select {
		case <-b.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (b *Broker) dequeueResponse() (response []stream.Delivery[int], err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.receiveCount++
	for ; len(b.queue) > 0 && len(response) < b.MaxResponseSize; b.queue = b.queue[1:] {
		response = append(response, b.newDelivery(b.queue[0]))
	}
	if len(b.queue) == 0 && !b.Unbounded && (!b.Redeliver || b.unsettledCount == 0) {
		err = io.EOF
	}
	return response, err
}

func (b *Broker) newDelivery(v int) stream.Delivery[int] {
	d, settled := stream.Delivery[int]{Value: v, ID: "m" + strconv.Itoa(v)}, false
	if b.Group != nil {
		d.Group = b.Group(v)
	}
	b.unsettledCount++
	b.history[v] += "?"
	d.Attempt = len(b.history[v])
	d.Settle = func(o stream.Outcome) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if settled {
			b.settlementErrors = append(b.settlementErrors, d.ID+" was settled twice")
			return
		}
		settled = true
		b.unsettledCount--
		b.history[v] = strings.TrimSuffix(b.history[v], "?") + o.Status.String()[:1]
		b.outcomes[v] = o
		if b.Redeliver && o.Status != stream.Done && d.Attempt != b.MaxAttempts {
			time.AfterFunc(max(o.Delay, time.Second), func() { b.requeue(v) })
			b.unsettledCount++
		}
		b.notifyReceiver()
	}
	return d
}

func (b *Broker) requeue(v int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsettledCount--
	b.queue = append(b.queue, v)
	b.notifyReceiver()
}

// GetOutcomeCodes returns one character for the last delivery of each message: d for done, f for failed, r for
// released, ? for unsettled, and - if the message was never delivered.
func (b *Broker) GetOutcomeCodes() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	codes := make([]byte, len(b.history))
	for v, h := range b.history {
		codes[v] = ("-" + h)[len(h)]
	}
	return string(codes)
}

// GetOutcomeHistory returns one character, as in [Broker.GetOutcomeCodes], for each delivery of message v.
func (b *Broker) GetOutcomeHistory(v int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.history[v]
}

// GetLastOutcome returns the most recent outcome of message v.
func (b *Broker) GetLastOutcome(v int) stream.Outcome {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.outcomes[v]
}

// GetReceiveCount returns how many times Receive has read the queue.
func (b *Broker) GetReceiveCount() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.receiveCount
}

// ListSettlementErrors describes the deliveries that were not settled exactly once.
func (b *Broker) ListSettlementErrors() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	settlementErrors := append([]string(nil), b.settlementErrors...)
	for v, h := range b.history {
		if strings.Contains(h, "?") {
			settlementErrors = append(settlementErrors, "m"+strconv.Itoa(v)+" was never settled")
		}
	}
	return settlementErrors
}
