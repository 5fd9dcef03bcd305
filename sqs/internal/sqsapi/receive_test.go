package sqsapi

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

// runWithEmulator runs test in virtual time for each transport, on a queue that holds bodies.
func runWithEmulator(t *testing.T, bodies []string, test func(is *is.I, ctx context.Context, server *sqstest.Server, q *Queue)) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		synctest.Test(t, func(t *testing.T) {
			server := sqstest.New()
			emulated := server.CreateQueue("q", sqstest.QueueConfig{})
			emulated.Send(bodies...)
			test(is.New(t), t.Context(), server, newTestQueue(t, transportName, server.Client(), emulated.URL()))
		})
	})
}

func TestStalledReceiveTimesOut(t *testing.T) {
	runWithEmulator(t, []string{"m"}, func(is *is.I, ctx context.Context, server *sqstest.Server, q *Queue) {
		for expected, fault := range map[time.Duration]sqstest.Fault{2*time.Second + CallTimeout: {Hang: true}, CallTimeout: {HalfBody: true}} {
			server.SetFault(func(sqstest.Call) sqstest.Fault { return fault })
			_, err := q.Receive(ctx, ReceiveRequest{WaitTime: 2 * time.Second})
			elapsed, timedOut := GetTimeout(err)
			is.True(timedOut)
			is.Equal(elapsed, expected)
			is.Equal(GetKind(err), Transient)
			is.True(errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled))
		}
	})
}

func TestCanceledReceiveIsNotATimeout(t *testing.T) {
	runWithEmulator(t, nil, func(is *is.I, ctx context.Context, _ *sqstest.Server, q *Queue) {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(time.Second, cancel)
		_, err := q.Receive(ctx, ReceiveRequest{WaitTime: 20 * time.Second})
		_, timedOut := GetTimeout(err)
		is.True(errors.Is(err, context.Canceled) && !timedOut)
	})
}

func TestResponseThatKeepsArrivingDoesNotTimeOut(t *testing.T) {
	bodies := slices.Repeat([]string{strings.Repeat("x", 100_000)}, 10)
	runWithEmulator(t, bodies, func(is *is.I, ctx context.Context, server *sqstest.Server, q *Queue) {
		server.SetBandwidth(10_000)
		startedAt := time.Now()
		messages, err := q.Receive(ctx, ReceiveRequest{MaxMessages: 10, WaitTime: time.Second})
		is.NoErr(err)
		is.Equal(len(messages), 10)
		is.True(time.Since(startedAt) > 100*time.Second)
	})
}

func TestBeforeReadCanBlockOrFailAReceive(t *testing.T) {
	runWithEmulator(t, []string{strings.Repeat("x", 5000)}, func(is *is.I, ctx context.Context, _ *sqstest.Server, q *Queue) {
		messages, err := q.Receive(ctx, ReceiveRequest{BeforeRead: func(_ context.Context, contentLength int64) error {
			is.True(contentLength > 5000)
			time.Sleep(time.Hour)
			return nil
		}})
		is.NoErr(err)
		is.Equal(len(messages), 1)

		errRejected := errors.New("rejected")
		_, err = q.Receive(ctx, ReceiveRequest{BeforeRead: func(context.Context, int64) error { return errRejected }})
		is.True(errors.Is(err, errRejected))
	})
}

func TestSystemAttributesArriveFromALegacyServer(t *testing.T) {
	runWithEmulator(t, []string{"m"}, func(is *is.I, ctx context.Context, server *sqstest.Server, q *Queue) {
		server.SetFault(func(sqstest.Call) sqstest.Fault { return sqstest.Fault{IgnoreSystemAttributeNames: true} })
		sentAt := time.Now()
		time.Sleep(time.Minute)
		messages, err := q.Receive(ctx, ReceiveRequest{})
		is.NoErr(err)
		m := messages[0]
		is.True(m.HasSystemAttributes && m.ReceiveCount == 1)
		is.True(m.SentAt.Equal(sentAt) && m.FirstReceivedAt.Equal(time.Now()))
	})
}
