package repotest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// The queue may be standard or FIFO, and nothing else should read it. Other messages on it are not deleted, but
// are in flight for a few seconds and have their receive count incremented.
func TestRealSQSRedeliversAFailureAndExtendsASlowJob(t *testing.T) {
	queue := getEnvOrSkip(t, "SLUICE_REAL_QUEUE")
	cfg, err := config.LoadDefaultConfig(t.Context())
	is.New(t).NoErr(err)
	runJobs(t, awssqs.NewFromConfig(cfg), queue)
}

func TestRunJobsPreservesUnrelatedMessages(t *testing.T) {
	for _, name := range []string{"shared", "shared.fifo"} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			server := sqstest.New()
			server.SetLatency(20 * time.Millisecond)
			queue := server.CreateQueue(name, sqstest.QueueConfig{})
			queue.Send("unrelated-1", "unrelated-2")
			is.Equal(runJobs(t, server.Client(), name), jobCount+1)
			is.Equal(len(queue.Messages()), 2)
			for _, m := range queue.Messages() {
				is.Equal(m.ReceiveCount, 1)
				is.True(!m.InFlight)
			}
		})
	}
}

const jobCount = 40

// runJobs sends jobs and consumes them. One fails once, and one runs longer than the visibility timeout. It returns the number
// of handler calls, which on real SQS can include a duplicate.
func runJobs(t *testing.T, client *awssqs.Client, queue string, opts ...sqs.SourceOption) (totalCalls int) {
	is := is.New(t)
	bodyPrefix := rand.Text() + "-"
	failingBody, slowBody := bodyPrefix+"0", bodyPrefix+"1"
	var messages []sqs.Outgoing
	for i := range jobCount {
		body := fmt.Sprint(bodyPrefix, i)
		messages = append(messages, sqs.Outgoing{Body: body, GroupID: body})
	}
	sendMessages(t, client, queue, messages)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var mu sync.Mutex
	callCounts, deleted := map[string]int{}, map[string]bool{}

	p := stream.New()
	msgs := sqs.Source(p, client, queue, append(opts, sqs.Visibility(3*time.Second), sqs.WaitTime(time.Second),
		sqs.OnDelete(func(m sqs.Message, err error) {
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				t.Error(err)
			}
			if deleted[m.Body] = true; len(deleted) == jobCount {
				cancel()
			}
		}))...)
	stages.AckSink(holdUnrelatedMessages(msgs, bodyPrefix), func(ctx context.Context, m sqs.Message) error {
		mu.Lock()
		callCounts[m.Body]++
		totalCalls++
		mu.Unlock()
		switch {
		case m.Body == failingBody && m.ReceiveCount == 1:
			return errors.New("injected failure on the first receive")
		case m.Body == slowBody:
			time.Sleep(7 * time.Second)
		}
		return context.Cause(ctx)
	}, stream.Workers(8))

	is.NoErr(p.Run(ctx))
	is.Equal(len(callCounts), jobCount)
	is.Equal(len(deleted), jobCount)
	is.True(callCounts[failingBody] >= 2)
	is.Equal(callCounts[slowBody], 1)
	return totalCalls
}

// holdUnrelatedMessages holds the messages without bodyPrefix until the run ends, so that each is received only once.
func holdUnrelatedMessages(msgs stream.Stream[sqs.Message], bodyPrefix string) stream.Stream[sqs.Message] {
	type item = stream.Item[sqs.Message]
	return stream.Via(msgs, func(_ context.Context, in <-chan item, out chan<- item) error {
		for m := range in {
			if strings.HasPrefix(m.Value.Body, bodyPrefix) {
				out <- m
			} else {
				defer m.Done(stream.RetryAfter(errors.New("not this test's message"), 0)) //nolint:staticcheck // shutdown closes the input channel
			}
		}
		return nil
	})
}

func sendMessages(t *testing.T, client *awssqs.Client, queue string, messages []sqs.Outgoing) {
	is := is.New(t)
	producer, err := sqs.NewProducer(client, queue)
	is.NoErr(err)
	_, err = producer.SendAll(t.Context(), messages)
	is.NoErr(errors.Join(err, producer.Close(t.Context())))
}
