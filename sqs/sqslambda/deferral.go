package sqslambda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/internal/deferral"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

var (
	errNoDeferClient = fmt.Errorf("%w: pass the option sqslambda.DeferWith, so that the handler can send a delayed copy", errors.ErrUnsupported)
	errFIFODeferral  = fmt.Errorf("%w: a FIFO queue cannot delay one message", errors.ErrUnsupported)
)

// DeferWith lets the handler send delayed copies to the event's queue, as [sqs.Source] does for [stream.Snooze] and
// [sqs.Outgoing.DeliverAt]. The function's role needs sqs:SendMessage and sqs:GetQueueUrl on that queue. Without this option, a
// message that is not yet due fails without entering the graph.
func DeferWith(client *awssqs.Client) Option {
	return func(h *handler) {
		h.argumentErr = cmp.Or(h.argumentErr, argument.RequireNonNil("client of DeferWith", client != nil))
		h.producers.client = client
	}
}

// producerCache holds a producer for each queue that has invoked the function.
type producerCache struct {
	client *awssqs.Client // nil without DeferWith

	mu    sync.Mutex
	byARN map[string]*sqs.Producer
}

func (c *producerCache) getProducer(arn string) (producer *sqs.Producer, err error) {
	if c.client == nil {
		return nil, errNoDeferClient
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if producer = c.byARN[arn]; producer != nil {
		return producer, nil
	}
	if producer, err = sqs.NewProducer(c.client, arn); err != nil {
		return nil, err
	}
	if c.byARN == nil {
		c.byARN = map[string]*sqs.Producer{}
	}
	c.byARN[arn] = producer
	return producer, nil
}

// Defer implements [broker.Deferrer]. Lambda deletes the original, since the response does not list it.
func (d *delivery) Defer(dueAt time.Time, done func(error)) {
	if d.batch.isFIFO {
		done(errFIFODeferral)
		return
	}
	producer, err := d.batch.producers.getProducer(d.batch.queueARN)
	if err == nil {
		m := d.message.Value
		record := deferral.Record{Queue: m.Queue, DueAt: dueAt, SentAt: m.SentAt, ID: m.ID}
		outgoing := m.Forward().With(deferral.AttributeName, sqs.StringAttribute(record.String()))
		outgoing.DeliverAt, outgoing.TraceHeader = dueAt, removeLineage(m.TraceHeader)
		err = producer.SendAsync(context.Background(), outgoing, func(_ sqs.Receipt, err error) { done(err) })
	}
	if err != nil {
		done(err)
	}
}

// removeLineage returns traceHeader without the field that counts invocations, since Lambda would stop a long wait as a recursive
// loop. The result is never empty, or SQS would take the header of the request, which has that field.
func removeLineage(traceHeader string) string {
	fields := slices.DeleteFunc(strings.Split(traceHeader, ";"), func(field string) bool { return strings.HasPrefix(strings.TrimSpace(field), "Lineage=") })
	return cmp.Or(strings.Join(fields, ";"), fmt.Sprintf("Root=1-%08x-%08x%016x;Sampled=0", time.Now().Unix(), rand.Uint32(), rand.Uint64()))
}

// restoreOriginal removes the deferral attribute from the message, and applies it if it is valid.
func (d *delivery) restoreOriginal() {
	m := &d.message.Value
	attribute, isDeferred := m.Attributes[deferral.AttributeName]
	if !isDeferred {
		return
	}
	if delete(m.Attributes, deferral.AttributeName); len(m.Attributes) == 0 {
		m.Attributes = nil
	}
	if record, err := deferral.ParseForQueue(attribute.Value, m.Queue, time.Now()); err == nil && !d.batch.isFIFO {
		m.ID, m.SentAt, d.dueAt = cmp.Or(record.ID, m.ID), cmp.Or(record.SentAt, m.SentAt), record.DueAt
	}
}

// deliverDue passes the messages that are due to source, and defers the others again. It waits for their copies until ctx ends.
func (b *batch) deliverDue(ctx context.Context, source *broker.Source[sqs.Message]) {
	var dueMessages []*broker.Message[sqs.Message]
	completions := make(chan struct{}, len(b.deliveries))
	for i := range b.deliveries {
		d := &b.deliveries[i]
		if !time.Now().Before(d.dueAt) {
			dueMessages = append(dueMessages, &d.message)
			continue
		}
		d.Defer(d.dueAt, func(err error) {
			outcome := stream.Outcome{Status: stream.Released, Deferred: true}
			if err != nil {
				outcome = stream.Outcome{Status: stream.Failed, Err: fmt.Errorf("it is not due until %s, and cannot be deferred: %w", d.dueAt.Format(time.RFC3339), err)}
				source.GetStage().GetLogger().Warn("a message was delivered early", "message_id", d.message.ID, "error", outcome.Err.Error())
			}
			d.Settle(outcome)
			completions <- struct{}{}
		})
	}
	source.Deliver(dueMessages...)
	source.End()
	for range len(b.deliveries) - len(dueMessages) {
		select {
		case <-completions:
		case <-ctx.Done():
			return
		}
	}
}
