package sqs_test

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestALongOutageCostsFewRequests(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 3}, func(env *testEnv) {
		env.server.SetHistory(false)
		env.sendNumbered(2000)
		recoveryTime := time.Now().Add(time.Hour)
		stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error {
			if time.Now().Before(recoveryTime) {
				return errHandler
			}
			return nil
		}, stream.Workers(8))
		env.startPipeline()
		time.Sleep(time.Until(recoveryTime))
		env.runUntilEmpty()
		env.Equal(env.queue.Stats().Deleted, 2000)
		env.assertAtMost("requests", float64(env.server.Requests().Total), 5000)
	})
}
