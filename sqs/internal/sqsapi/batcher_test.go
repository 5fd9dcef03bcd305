package sqsapi_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/sqs/sqstest"
)

// newEmulatedQueue returns a queue that holds messageCount messages in flight, and their receipt handles.
func newEmulatedQueue(t *testing.T, server *sqstest.Server, messageCount int) (q *sqsapi.Queue, receiptHandles []string) {
	is := is.New(t)
	emulated := server.CreateQueue("q", sqstest.QueueConfig{})
	emulated.Send(slices.Repeat([]string{"m"}, messageCount)...)
	q, err := sqsapi.NewQueue(server.Client(), emulated.URL())
	is.NoErr(err)
	for len(receiptHandles) < messageCount {
		messages, err := q.Receive(t.Context(), sqsapi.ReceiveRequest{MaxMessages: 10, VisibilityTimeout: time.Hour})
		is.NoErr(err)
		for _, m := range messages {
			receiptHandles = append(receiptHandles, m.ReceiptHandle)
		}
	}
	return q, receiptHandles
}

func TestDeletesAndVisibilityChangesFollowAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		const callsPerSecond, callCount = 100, 3000
		server := sqstest.New()
		q, receiptHandles := newEmulatedQueue(t, server, callCount)
		server.SetLatency(20 * time.Millisecond)
		quotas := map[string]*rate.Limiter{
			"ChangeMessageVisibilityBatch": rate.NewLimiter(callsPerSecond, callsPerSecond),
			"DeleteMessageBatch":           rate.NewLimiter(callsPerSecond, callsPerSecond),
		}
		server.SetFault(func(c sqstest.Call) sqstest.Fault {
			if quotas[c.Action].Allow() {
				return sqstest.Fault{}
			}
			return sqstest.Fault{Code: "RequestThrottled"}
		})
		changeCall := sqsapi.NewVisibilityCall(q, func(handle string) (string, time.Duration) { return handle, time.Hour })
		deleteCall := sqsapi.NewDeleteCall(q, func(handle string) string { return handle })
		for op, elapsed := range map[sqsapi.Operation]time.Duration{
			sqsapi.OpChangeVisibility: sendSingly(t, changeCall, receiptHandles),
			sqsapi.OpDelete:           sendSingly(t, deleteCall, receiptHandles),
		} {
			is.True(callCount/elapsed.Seconds() >= 0.9*callsPerSecond)
			is.True(q.GetRequestCount(op) < callCount*10/9)
		}
	})
}

// sendSingly sends each receipt handle in a request of its own, and returns the total time.
func sendSingly(t *testing.T, call batch.Call[string, struct{}], receiptHandles []string) time.Duration {
	startedAt := time.Now()
	batcher := batch.New(t.Context(), batch.Config[string, struct{}]{Call: call, MaxEntries: 1, MaxInFlight: 32, OnDone: func(_ string, _ struct{}, err error) {
		if err != nil {
			t.Error(err)
		}
	}})
	batcher.Add(receiptHandles...)
	batcher.Close()
	return time.Since(startedAt)
}
