package failuretest_test

import (
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// startOnFinalReceive starts a pipeline on a FIFO group of ten messages that have one receive left. The first fails with err.
func (env *testEnv) startOnFinalReceive(err error, opts ...sqs.SourceOption) (stop func() error) {
	p := newPipeline()
	values := env.addSource(p, opts...)
	stages.AckSink(values, env.newFailingSink(failValue(0, err)))
	env.send(listRange(100, 200), 1) // after these short jobs, the source receives the group in one response
	stop = env.start(p)
	env.waitUntilEmpty(time.Minute)
	values.Pause()
	time.Sleep(time.Minute)

	env.send(listRange(0, 10), 1)
	for range 2 {
		_, receiveErr := env.client.ReceiveMessage(env.t.Context(), &awssqs.ReceiveMessageInput{QueueUrl: new(env.in.URL()), MaxNumberOfMessages: 10})
		is.New(env.t).NoErr(receiveErr)
		time.Sleep(time.Minute)
	}
	values.Resume()
	return stop
}

func TestDrainBetweenFinalAttemptsDeadLettersNoSuccessor(t *testing.T) {
	runInEnv(t, queueSetup{fifo: true, maxReceives: 3}, func(is *is.I, env *testEnv) {
		stop := env.startOnFinalReceive(stream.RetryAfter(errFailed, time.Minute))
		time.Sleep(30 * time.Second)
		is.NoErr(stop())
		is.Equal(env.listFirstSaves()[100:], listRange(1, 10))
	})
}

func TestRetryDelayPastLeaseCapDeadLettersNoSuccessor(t *testing.T) {
	runInEnv(t, queueSetup{fifo: true, maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.startOnFinalReceive(stream.RetryAfter(errFailed, time.Hour), sqs.MaxLease(10*time.Minute))
		is.True(env.waitUntilEmpty(2 * time.Hour))
		is.Equal(env.listDead(), []int{0})
	})
}
