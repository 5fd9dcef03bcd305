package sqslambda_test

import (
	"context"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestSentMessageHasTheLineageOfTheInvocation(t *testing.T) {
	const (
		messageTrace     = "Root=1-11111111-111111111111111111111111;Parent=1111111111111111;Sampled=1"
		invocationHeader = "Root=1-22222222-222222222222222222222222;Sampled=0;Lineage=1:a87bd80c:7"
	)
	for receivedHeader, expected := range map[string]string{
		"":                                     invocationHeader,
		messageTrace:                           messageTrace + ";Lineage=1:a87bd80c:7",
		messageTrace + ";Lineage=1:a87bd80c:6": messageTrace + ";Lineage=1:a87bd80c:7",
	} {
		runInBubble(t, func(is *is.I) {
			server := sqstest.New()
			output, dead := server.CreateQueue("output", sqstest.QueueConfig{}), server.CreateQueue("dead", sqstest.QueueConfig{})
			event := newEvent(standardARN, "valid", "poison")
			for _, record := range event.Records {
				record.Attributes["AWSTraceHeader"] = receivedHeader
			}
			ctx := context.WithValue(context.Background(), "x-amzn-trace-id", invocationHeader) //nolint:staticcheck // the runtime's key
			_, err := sqslambda.NewHandler(func(in stream.Stream[sqs.Message]) {
				sqs.Sink(stages.Map(in, func(_ context.Context, m sqs.Message) (sqs.Outgoing, error) {
					if m.Body == "poison" {
						return sqs.Outgoing{}, stream.Permanent(errHandler)
					}
					return m.Forward(), nil
				}), server.Client(), "output")
			}, discardLogs, sqslambda.Pipeline(stream.Intercept(sqs.DeadLetter(server.Client(), "dead", 3))))(ctx, event)
			is.NoErr(err)
			is.Equal(output.Messages()[0].TraceHeader, expected)
			is.Equal(dead.Messages()[0].TraceHeader, expected)
		})
	}
}
