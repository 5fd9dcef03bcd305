package inspect_test

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
)

// A testService is a running pipeline that reads the queue "orders".
type testService struct {
	server  *sqstest.Server
	queue   *sqstest.Queue
	handler http.Handler
}

// runService calls test, in virtual time, while a pipeline runs the graph that build adds to an SQS source.
func runService(t *testing.T, pipelineName string, build func(messageStream), test func(*is.I, testService)) {
	synctest.Test(t, func(t *testing.T) {
		server := sqstest.New()
		server.SetLatency(20 * time.Millisecond)
		queue := server.CreateQueue("orders", sqstest.QueueConfig{
			DeadLetterQueue: server.CreateQueue("orders-dead", sqstest.QueueConfig{}), MaxReceives: 2,
		})
		p := stream.New(stream.Name(pipelineName), stream.Logger(slog.New(slog.DiscardHandler)))
		build(sqs.Source(p, server.Client(), "orders", sqs.Stage(stream.Name("orders"))))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()
		defer func() {
			cancel()
			is.New(t).NoErr(<-done)
		}()
		test(is.New(t), testService{server, queue, inspect.Handler(p)})
	})
}

func TestOutageIsNamedByReadinessAndText(t *testing.T) {
	build := newLinearGraph(time.Millisecond, func(sqs.Message) error { return errDatabaseDown })
	runService(t, "billing", build, func(is *is.I, service testService) {
		for range 100 {
			service.queue.Send("order")
		}
		time.Sleep(11 * time.Second)
		is.Equal(getProbeStatuses(service.handler), [2]int{200, 503})
		body := requestPath(service.handler, "/readyz").Body.String()
		is.True(strings.HasPrefix(body, "billing: running\n  health: failing. Processing fails at save."))
		is.True(strings.Contains(body, errDatabaseDown.Error()))

		text := requestPath(service.handler, "/stages.txt").Body.String()
		for _, subject := range []string{"last error in save", "backlog of orders", "oldest message of orders"} {
			is.True(strings.Contains(text, "\n  "+subject+": "))
		}
	})
}

func TestTextCountsMessagesThatAreInFlightOrDelayed(t *testing.T) {
	build := newLinearGraph(time.Millisecond, func(m sqs.Message) error {
		delay, _ := time.ParseDuration(m.Body)
		return stream.Snooze(delay)
	})
	runService(t, "billing", build, func(is *is.I, service testService) {
		service.queue.Send("50s", "1h", "1h")
		service.watchStatuses(is, 25, 0)
		text := requestPath(service.handler, "/stages.txt").Body.String()
		is.True(strings.Contains(text, "backlog of orders: 0, steady, plus 1 in flight, plus 2 delayed, as of "))
	})
}

func TestProbesDoNotFetchTheBacklog(t *testing.T) {
	runService(t, "billing", buildPausedGraph, func(is *is.I, service testService) {
		countFetches := func(path string) int {
			before := service.server.Requests().ByAction["GetQueueAttributes"]
			for range 60 {
				requestPath(service.handler, path)
				time.Sleep(time.Second)
			}
			return service.server.Requests().ByAction["GetQueueAttributes"] - before
		}
		time.Sleep(time.Second)
		is.Equal(countFetches("/livez"), 0)
		is.Equal(countFetches("/readyz"), 0)
		is.True(countFetches("/snapshot.json") > 0)
	})
}
