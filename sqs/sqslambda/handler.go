// Package sqslambda runs a graph as the handler of an AWS Lambda function that an SQS queue invokes. The stages are the same as
// behind [sqs.Source], but Lambda receives and deletes the messages.
//
// It is tested through the runtime loop of github.com/aws/aws-lambda-go against a local stand-in for the runtime API. It has not
// run on AWS.
package sqslambda

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

// Option changes the defaults of [NewHandler].
type Option func(*handler)

// ReportBatchItemFailures has the handler list the messages that are not done, so that Lambda deletes the others.
//
// Use it only if the event source mapping has ReportBatchItemFailures among its FunctionResponseTypes. Otherwise Lambda ignores the
// list and deletes the failed messages too. The event does not show that setting, so the handler cannot check it.
func ReportBatchItemFailures() Option { return func(h *handler) { h.reportsItemFailures = true } }

// Pipeline passes opts to [stream.New] in each invocation. Use it for a logger, or for interceptors such as [sqs.DeadLetter].
// A [stream.DrainTimeout] makes a drain start that long before the callbacks are canceled.
func Pipeline(opts ...stream.Option) Option {
	opts = slices.Clone(opts)
	return func(h *handler) { h.pipelineOptions = append(h.pipelineOptions, opts...) }
}

// NewHandler returns a handler for lambda.Start. In each invocation it calls build with a stream of the event's messages, and runs
// the resulting graph until all of them are settled. Open batches are flushed. Invocations may be concurrent.
//
// On a FIFO queue a group has one unfinished message at a time. If a message is not done, its successors are not attempted, and the
// other groups continue.
//
// Shortly before the deadline the callbacks are canceled, and the handler returns in time even if they ignore that. With
// [ReportBatchItemFailures] a drain comes first, unless the remaining messages are expected to finish. It lasts for a fifth of the
// invocation's time, and at most 25 s.
//
// If any message is not done, the handler returns an error, and Lambda redelivers the whole batch. See [ReportBatchItemFailures] for
// the alternative. An invalid graph, a panic in build and a [stream.Fatal] error are always returned as errors.
func NewHandler(build func(stream.Stream[sqs.Message]), opts ...Option) func(context.Context, events.SQSEvent) (events.SQSEventResponse, error) {
	h := &handler{build: build, argumentErr: argument.RequireNonNil("build function", build != nil)}
	for _, option := range opts {
		if option == nil {
			h.argumentErr = argument.RequireNonNil("option", false)
			continue
		}
		option(h)
	}
	return func(ctx context.Context, event events.SQSEvent) (events.SQSEventResponse, error) {
		response, err := h.handleEvent(ctx, event)
		if err != nil {
			return events.SQSEventResponse{}, fmt.Errorf("sqslambda: %w", err)
		}
		return response, nil
	}
}

type handler struct {
	build               func(stream.Stream[sqs.Message])
	pipelineOptions     []stream.Option
	reportsItemFailures bool
	argumentErr         error
	producers           producerCache
}

func (h *handler) handleEvent(ctx context.Context, event events.SQSEvent) (response events.SQSEventResponse, err error) {
	if h.argumentErr != nil {
		return response, h.argumentErr
	}
	b, err := newBatch(event.Records, &h.producers)
	if err != nil {
		return response, err
	}
	inv := newInvocation(ctx, b, h.pipelineOptions, h.reportsItemFailures)
	stopErr := inv.run(ctx, h.build)
	if stopErr != nil && !errors.Is(stopErr, errOutOfTime) {
		return response, stopErr
	}

	ids, firstFailure := b.listUnfinished()
	if len(ids) > 0 && !h.reportsItemFailures {
		err = fmt.Errorf("%d of %d messages are not done, so Lambda redelivers all of them", len(ids), len(event.Records))
		if cause := errors.Join(firstFailure, stopErr); cause != nil {
			err = fmt.Errorf("%w: %w", err, cause)
		}
		return response, err
	}
	if len(ids) > 0 && stopErr != nil {
		inv.source.GetStage().GetLogger().Warn("the invocation stopped early", "unfinished", len(ids), "error", stopErr.Error())
	}
	response.BatchItemFailures = make([]events.SQSBatchItemFailure, len(ids))
	for i, id := range ids {
		response.BatchItemFailures[i].ItemIdentifier = id
	}
	return response, nil
}
