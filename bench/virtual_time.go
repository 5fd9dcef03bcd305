//go:build !baseline

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

func init() { childRoles[roleVirtualTime] = runInVirtualTime }

// restartInterval is the time between the restarts of two consumers.
const restartInterval = 30 * time.Second

// runInVirtualTime runs Sluice and an in-memory emulator in a synctest bubble, writes the measurements and exits.
func runInVirtualTime(t trial) error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// synctest.Test requires a *testing.T, which only the test runner can create.
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	testing.Main(matchAll, []testing.InternalTest{{Name: "VirtualTime", F: func(test *testing.T) {
		synctest.Test(test, func(test *testing.T) {
			m, err := simulateWorkload(test.Context(), t.Workload)
			if err == nil {
				err = writeResponse(m)
			}
			exitProcess(err)
		})
	}}}, nil, nil)
	return nil
}

func simulateWorkload(ctx context.Context, w workload) (measurements, error) {
	simulate := simulateConsumers
	if w.IsSendOnly {
		simulate = simulateSendAll
	}
	e := newEmulator(w)
	m, err := simulate(ctx, e)
	if err != nil {
		return nil, err
	}
	m[itemCount] = float64(w.ItemCount)
	m[throughput] = m[itemCount] / m[elapsedSeconds]
	m[requestsPerMessage] = float64(e.server.Requests().Total) / m[itemCount]
	return m, nil
}

// simulateConsumers runs the consumers, through their rolling restarts, until the input queue is empty.
func simulateConsumers(ctx context.Context, e *emulator) (measurements, error) {
	w := e.workload
	env := &environment{
		recorder: newRecorder(w), queueURLs: e.queueURLs,
		newClient: func(func(*http.Transport)) *awssqs.Client { return e.server.Client() },
	}
	stopFuncs := make([]func() error, w.ConsumerCount)
	for i := range stopFuncs {
		stopFuncs[i] = startConsumer(ctx, env)
	}
	for range w.RestartCount {
		for i, stop := range stopFuncs {
			time.Sleep(restartInterval)
			if err := stop(); err != nil && !errors.Is(err, stream.ErrDrainTimeout) {
				return nil, err
			}
			stopFuncs[i] = startConsumer(ctx, env)
		}
	}
	if err := e.inputs[0].WaitEmpty(ctx); err != nil {
		return nil, err
	}
	elapsed := time.Since(env.startedAt)
	m := measurements{elapsedSeconds: elapsed.Seconds(), durationOverIdeal: elapsed.Seconds() / w.computeIdealDuration().Seconds()}

	var report sideReport
	env.fillReport(&report)
	accounted := report.Handled
	if e.deadLetter != nil {
		m[deadLetterCount], m[unstartedDeadCount] = 0, 0
		err := visitOrders(e.deadLetter, func(o order) {
			accounted.addOrder(o.ID, o.computeChecksum())
			m[deadLetterCount]++
			if env.records[o.ID].startedAt.Load() == 0 {
				m[unstartedDeadCount]++
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return m, w.verifyResults(accounted, digest{}, []sideReport{report})
}

// startConsumer returns a function that drains the consumer and returns its error.
func startConsumer(ctx context.Context, env *environment) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- runSluiceConsumer(ctx, env) }()
	return func() error {
		cancel()
		return <-done
	}
}

// simulateSendAll sends the workload to a FIFO queue with one call of SendAll.
func simulateSendAll(ctx context.Context, e *emulator) (measurements, error) {
	w, template := e.workload, newBodyTemplate(e.workload.BodySize)
	messages := make([]sqs.Outgoing, w.ItemCount)
	for id := range messages {
		messages[id] = sqs.Outgoing{Body: template.formatBody(id), GroupID: strconv.Itoa(id % w.GroupCount)}
	}
	producer, err := sqs.NewProducer(e.server.Client(), e.OutputURL)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	results, _ := producer.SendAll(ctx, messages) // the failures are counted below
	seconds := time.Since(start).Seconds()

	sentCount := 0
	for _, result := range results {
		if result.Err == nil {
			sentCount++
		}
	}
	if storedCount := e.output.Stats().Sent; storedCount != sentCount {
		return nil, fmt.Errorf("SendAll confirmed %d messages, but the queue stored %d", sentCount, storedCount)
	}
	requests := e.server.Requests()
	return measurements{
		elapsedSeconds:    seconds,
		failedSendCount:   float64(w.ItemCount - sentCount),
		quotaUtilization:  float64(sentCount) / seconds / float64(w.CallsPerSecond*maxBatchEntries),
		throttledFraction: float64(requests.Throttled) / float64(requests.Total),
	}, nil
}
