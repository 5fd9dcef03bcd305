// Package demo holds the setup code that the examples share.
package demo

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs/sqstest"
)

// Program is an example. It prints through logger, which is safe for concurrent use.
type Program func(ctx context.Context, logger *log.Logger) error

// RunMain runs program. The first SIGINT or SIGTERM cancels its context, which drains its pipeline.
// A second signal terminates the process.
func RunMain(program Program) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := program(ctx, log.New(os.Stdout, "", 0)); err != nil {
		log.Fatal(err)
	}
}

// CaptureOutput runs program and returns what it printed.
func CaptureOutput(ctx context.Context, program Program) (string, error) {
	var output strings.Builder
	err := program(ctx, log.New(&output, "", 0))
	return output.String(), err
}

// NewEmulator returns an in-process SQS emulator with a latency of 20 ms, which is typical of SQS.
func NewEmulator() *sqstest.Server {
	server := sqstest.New()
	server.SetLatency(20 * time.Millisecond)
	return server
}

// ConnectQueue returns a client for queue from the standard AWS configuration. If queue is empty, it creates
// a queue on an emulator instead.
func ConnectQueue(ctx context.Context, queue string) (client *awssqs.Client, name string, err error) {
	if queue == "" {
		server := NewEmulator()
		return server.Client(), server.CreateQueue("orders", sqstest.QueueConfig{}).Name(), nil
	}
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, "", err
	}
	return awssqs.NewFromConfig(cfg), queue, nil
}

// PutJSON adds value to an emulated queue, as JSON. groupID may be empty.
func PutJSON[T any](queue *sqstest.Queue, groupID string, value T) {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	queue.Put(sqstest.Message{Body: string(body), GroupID: groupID})
}

// CancelWhenEmpty returns a context that is canceled when an emulated queue has no messages.
// Unlike sqs.UntilEmpty, it waits for failed messages to be redelivered.
func CancelWhenEmpty(ctx context.Context, queue *sqstest.Queue) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() { cancel(queue.WaitEmpty(ctx)) }()
	return ctx
}
