package repotest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// These tests cover the examples in docs/spring.md.

func rejectBadMessage(_ context.Context, m sqs.Message) error {
	if m.Body == "bad" {
		return errors.New("a bad message")
	}
	return nil
}

func TestADiscardingHandlerAlwaysAcknowledges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := sqstest.New()
		queue := server.CreateQueue("orders.fifo", sqstest.QueueConfig{})
		queue.Send(`"first"`, "not JSON", `"bad"`, `"last"`)

		discardOnError := stages.OnError(func(_ context.Context, _ stream.Info, err error) error { return stream.Discard(err) })
		p := stream.New(stream.Intercept(discardOnError))
		var handled []string
		words := stages.Map(sqs.Source(p, server.Client(), queue.Name(), sqs.UntilEmpty()), sqs.JSON[string])
		stages.AckSink(words, func(ctx context.Context, word string) error {
			handled = append(handled, word)
			return rejectBadMessage(ctx, sqs.Message{Body: word})
		})

		is.NoErr(p.Run(t.Context()))
		is.Equal(handled, []string{"first", "bad", "last"}) // the failure does not block the group
		is.Equal(queue.Stats().Deleted, 4)
	})
}

func TestToChanAcknowledgesOnlyManually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{})
		queue.Send("good", "bad")

		p := stream.New()
		items := stream.ToChan(sqs.Source(p, server.Client(), queue.Name(), sqs.UntilEmpty()))
		go func() {
			for item := range items {
				time.AfterFunc(time.Minute, func() { item.Done(stream.RetryAfter(rejectBadMessage(item.Context(), item.Value), time.Hour)) })
			}
		}()
		var statsBeforeAck sqstest.Stats
		var watcher errgroup.Group
		watcher.Go(func() error { time.Sleep(59 * time.Second); statsBeforeAck = queue.Stats(); return nil })

		is.NoErr(errors.Join(p.Run(t.Context()), watcher.Wait()))
		is.Equal(statsBeforeAck.InFlight, 2) // delivery to the channel does not acknowledge
		is.Equal(statsBeforeAck.Received, 2) // the leases are extended, so nothing is redelivered
		is.Equal(len(queue.Messages()), 1)
		is.Equal(queue.Messages()[0].Body, "bad")
	})
}

func TestPipelineErrorDrainsOtherPipelinesInErrgroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := sqstest.New()
		server.SetLatency(20 * time.Millisecond)
		orders := server.CreateQueue("orders", sqstest.QueueConfig{})
		orders.Send("slow")
		server.CreateQueue("refunds", sqstest.QueueConfig{Delay: time.Second}).Send("bad")

		a, b := stream.New(), stream.New()
		stages.AckSink(sqs.Source(a, server.Client(), "orders"), func(ctx context.Context, _ sqs.Message) error {
			time.Sleep(5 * time.Second)
			return ctx.Err()
		})
		stages.AckSink(sqs.Source(b, server.Client(), "refunds", sqs.WaitTime(time.Second)),
			func(ctx context.Context, m sqs.Message) error { return stream.Fatal(rejectBadMessage(ctx, m)) })

		group, ctx := errgroup.WithContext(t.Context())
		for _, p := range []*stream.Pipeline{a, b} {
			group.Go(func() error { return p.Run(ctx) })
		}
		err := group.Wait()
		is.True(err != nil && strings.Contains(err.Error(), "a bad message"))
		is.Equal(orders.Stats().Deleted, 1) // the message in progress was completed
	})
}
