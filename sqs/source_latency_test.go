package sqs_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// The round trip is 20 ms, so no message can start in less than 10 ms.
func TestArrivingMessagesFindAnOpenPoll(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, c := range map[string]struct {
		burstCount, burstSize              int
		interval                           time.Duration
		maxMedianMs, maxRequestsPerMessage float64
	}{
		"100 a second":    {200, 1, 10 * time.Millisecond, 11, 1.2},
		"bursts of 2,000": {4, 2000, 600 * time.Millisecond, 60, 0.33},
		"bursts of 10":    {100, 10, 600 * time.Millisecond, 31, 0.45},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				var mu sync.Mutex
				var latencies []time.Duration
				stages.AckSink(env.addSource(), func(_ context.Context, m sqs.Message) error {
					mu.Lock()
					defer mu.Unlock()
					latencies = append(latencies, time.Since(m.SentAt))
					return nil
				}, stream.Workers(64))
				env.startPipeline()
				for range c.burstCount {
					time.Sleep(c.interval)
					env.sendNumbered(c.burstSize)
				}
				env.runUntilEmpty()
				slices.Sort(latencies)
				env.assertAtMost("requests per message", float64(env.server.Requests().Total)/float64(len(latencies)), c.maxRequestsPerMessage)
				env.assertAtMost("median ms", latencies[len(latencies)/2].Seconds()*1000, c.maxMedianMs)
			})
		})
	}
}
