package sqs_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

const sendRoundTrip = 20 * time.Millisecond

// producerHarness is a producer and its queue on the emulator. Create it inside a synctest bubble.
type producerHarness struct {
	*sqs.Producer
	t      *testing.T
	server *sqstest.Server
	queue  *sqstest.Queue

	mu           sync.Mutex
	errorsByBody map[string]error // the results of sendAsyncAll
}

func newProducerHarness(t *testing.T, name string, config sqstest.QueueConfig, options ...sqs.ProducerOption) *producerHarness {
	t.Helper()
	h := &producerHarness{t: t, server: sqstest.New(), errorsByBody: map[string]error{}}
	h.server.SetLatency(sendRoundTrip)
	h.queue = h.server.CreateQueue(name, config)
	var err error
	h.Producer, err = sqs.NewProducer(h.server.Client(), h.queue.URL(), options...)
	is.New(t).NoErr(err)
	t.Cleanup(func() { is.New(t).NoErr(h.Close(context.Background())) })
	return h
}

// sendAsyncAll calls SendAsync for each message, and records its result.
func (h *producerHarness) sendAsyncAll(messages ...sqs.Outgoing) {
	for _, m := range messages {
		record := func(_ sqs.Receipt, err error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			if _, isDuplicate := h.errorsByBody[m.Body]; isDuplicate {
				h.t.Errorf("%q has two results", m.Body)
			}
			h.errorsByBody[m.Body] = err
		}
		if err := h.SendAsync(h.t.Context(), m, record); err != nil {
			record(sqs.Receipt{}, err)
		}
	}
}

func (h *producerHarness) mustFlush() { is.New(h.t).NoErr(h.Flush(h.t.Context())) }

// failFirstAttempts fails the first attempt of the entries with these bodies.
func (h *producerHarness) failFirstAttempts(faults map[string]sqstest.EntryFault) {
	var attempted sync.Map
	h.server.SetFault(func(c sqstest.Call) sqstest.Fault {
		entries := map[int]sqstest.EntryFault{}
		for i, e := range c.Entries {
			if _, isRetry := attempted.LoadOrStore(e.Body, true); !isRetry && faults[e.Body] != (sqstest.EntryFault{}) {
				entries[i] = faults[e.Body]
			}
		}
		return sqstest.Fault{Entries: entries}
	})
}

// failNthSend applies fault to one send request, counted from 1.
func (h *producerHarness) failNthSend(nth int, fault sqstest.Fault) {
	h.server.SetFault(func(c sqstest.Call) sqstest.Fault {
		if c.Action == "SendMessageBatch" && c.Nth == nth {
			return fault
		}
		return sqstest.Fault{}
	})
}

// getStoredBodies returns the bodies of one group on the queue, in order of arrival.
func (h *producerHarness) getStoredBodies(group string) (bodies []string) {
	for _, m := range h.queue.Messages() {
		if m.GroupID == group {
			bodies = append(bodies, m.Body)
		}
	}
	return bodies
}

func (h *producerHarness) getSendRequestCount() int {
	return h.server.Requests().ByAction["SendMessageBatch"]
}

// newOutgoingSeries returns count messages of a group, whose bodies are the group and a number from 0.
func newOutgoingSeries(group string, count int) []sqs.Outgoing {
	messages := make([]sqs.Outgoing, count)
	for i := range messages {
		messages[i] = sqs.Outgoing{Body: group + strconv.Itoa(i), GroupID: group}
	}
	return messages
}

func getOutgoingBodies(messages []sqs.Outgoing) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, m.Body)
	}
	return bodies
}
