package failuretest_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// strictHandleClient makes the emulator reject a receipt handle once its message has been received again. SQS promises
// only that the most recent handle works.
type strictHandleClient struct {
	next        awssqs.HTTPClient
	mu          sync.Mutex
	handlesByID map[string][]string
}

func (c *strictHandleClient) Do(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	for _, handles := range c.handlesByID {
		for _, superseded := range handles[:len(handles)-1] {
			body = bytes.ReplaceAll(body, []byte(superseded), bytes.Repeat([]byte("x"), len(superseded)))
		}
	}
	c.mu.Unlock()
	request.Body = io.NopCloser(bytes.NewReader(body))

	response, err := c.next.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	var received struct {
		Messages []struct {
			ID     string `json:"MessageId"`
			Handle string `json:"ReceiptHandle"`
		}
	}
	err = json.Unmarshal(body, &received)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range received.Messages {
		c.handlesByID[m.ID] = append(c.handlesByID[m.ID], m.Handle)
	}
	return response, err
}

func TestDuplicateDeliveryDoesNotDropJoinedItem(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		env.client = env.server.Client(func(o *awssqs.Options) {
			o.HTTPClient = &strictHandleClient{next: o.HTTPClient, handlesByID: map[string][]string{}}
		})
		env.send(listRange(0, 10), 1)
		var log bytes.Buffer
		p := stream.New(stream.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		stages.AckSink(stream.Via(env.addSource(p), joinEachMinute), env.saveBatch)
		env.in.Duplicate(env.in.Messages()[4].ID)
		env.runUntilEmpty(p, 5*time.Minute)
		is.Equal(env.in.Stats().Received, 11)
		is.Equal(env.listSaved(), listRange(0, 10))
		is.True(!strings.Contains(strings.ToLower(log.String()), "leak")) // no leak is reported
	})
}

func TestRetryOfFIFOSinkAfterFlatMapSendsNoDuplicate(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		out, recoveryTime := env.server.CreateQueue("out.fifo", sqstest.QueueConfig{}), time.Now().Add(40*time.Second)
		env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			return sqstest.Fault{DropResponse: strings.HasPrefix(c.Action, "SendMessage") && time.Now().Before(recoveryTime)}
		})
		env.send([]int{0}, 1)
		p := newPipeline()
		rows := stages.FlatMap(env.addSource(p), func(_ context.Context, _ int, emit func(sqs.Outgoing) error) error {
			return emit(sqs.Outgoing{Body: "row", GroupID: "group"})
		})
		sqs.Sink(rows, env.client, out.Name(), sqs.Stage(stream.Intercept(stages.Retry(5, time.Second))))
		env.runUntilEmpty(p, 4*time.Minute)
		is.Equal(out.Stats().Sent, 1)
	})
}

// addBatchRelay forwards the input queue to the queue out, through Batch and FlatMap.
func (env *testEnv) addBatchRelay(p *stream.Pipeline, batchSize int, out *sqstest.Queue) {
	batches := stages.Batch(sqs.Source(p, env.client, env.in.Name()), batchSize, 5*time.Second)
	sqs.Sink(stages.FlatMap(batches, func(_ context.Context, batch []sqs.Message, emit func(sqs.Outgoing) error) error {
		for _, m := range batch {
			if err := emit(m.Forward()); err != nil {
				return err
			}
		}
		return nil
	}), env.client, out.Name())
}

func TestForwardAfterBatchSendsNoDuplicateAfterRestart(t *testing.T) {
	for _, fifo := range []bool{false, true} {
		runSubtest(t, fmt.Sprint("fifo=", fifo), queueSetup{fifo: fifo}, func(is *is.I, env *testEnv) {
			out := env.server.CreateQueue("out.fifo", sqstest.QueueConfig{})
			env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
				return sqstest.Fault{Hang: strings.HasPrefix(c.Action, "DeleteMessage")}
			})
			env.send(listRange(0, 20), 100)
			first := newPipeline()
			env.addBatchRelay(first, 100, out)
			stop := env.start(first)
			is.True(waitUntil(time.Minute, func() bool { return out.Stats().Sent == 20 }))
			_ = stop() // it may report the failed deletes
			is.Equal(env.in.Stats().Deleted, 0)

			// The next process receives the same messages in a different batch.
			env.server.SetFault(nil)
			time.Sleep(time.Minute)
			env.send([]int{20}, 100)
			second := newPipeline()
			env.addBatchRelay(second, 100, out)
			env.runUntilEmpty(second, time.Minute)
			is.Equal(out.Stats().Sent, 21)
		})
	}
}
