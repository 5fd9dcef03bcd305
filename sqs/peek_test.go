package sqs_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func (env *testEnv) peekQueue(config sqs.PeekConfig) ([]sqs.Message, error) {
	return sqs.Peek(env.t.Context(), env.client, env.queue.Name(), config)
}

// assertAllVisible checks that the queue has messageCount messages, all visible and received at most once.
func (env *testEnv) assertAllVisible(messageCount int) {
	env.Helper()
	env.Equal(env.queue.Stats().Visible, messageCount)
	env.Equal(len(env.queue.Messages()), messageCount)
	for _, m := range env.queue.Messages() {
		env.True(m.ReceiveCount <= 1)
	}
}

func TestPeekReceivesOnlyItsLimitAndReleasesIt(t *testing.T) {
	for limit, expectedCount := range map[int]int{0: 10, 1: 1, 25: 25, 1000: 40} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(40)
			env.server.SetResponseSize(1, 10, 1)
			messages, err := env.peekQueue(sqs.PeekConfig{Limit: limit})
			env.NoErr(err)
			env.Equal(len(messages), expectedCount)
			env.Equal([]string{messages[0].Body, messages[0].Queue}, []string{"0", "q"})
			env.Equal(env.queue.Stats().Received, expectedCount)
			env.assertAllVisible(40)
		})
	}
}

func TestPeekOfAnEmptyQueueEndsAfterOneShortPoll(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Wait: 20 * time.Second}, func(env *testEnv) {
		start := time.Now()
		messages, err := env.peekQueue(sqs.PeekConfig{})
		env.NoErr(err)
		env.Equal(len(messages), 0)
		env.assertAtMost("seconds", time.Since(start).Seconds(), 1.5)
	})
}

func TestPeekPollsAgainAfterAFalseEmptyResponse(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(3)
		env.injectFaultOnNthCall(receiveCall, 1, sqstest.Fault{Empty: true})
		messages, err := env.peekQueue(sqs.PeekConfig{})
		env.NoErr(err)
		env.Equal(len(messages), 3)
	})
}

func TestPeekReturnsADuplicateDeliveryOnce(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Duplicate(env.queue.Put(sqstest.Message{Body: "a"}))
		messages, err := env.peekQueue(sqs.PeekConfig{})
		env.NoErr(err)
		env.Equal(len(messages), 1)
		env.Equal(env.queue.Stats(), sqstest.Stats{Visible: 1, Sent: 1, Received: 2})
	})
}

func TestPeekReportsMessagesThatAFIFOGroupHides(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(2, 15)
		messages, err := env.peekQueue(sqs.PeekConfig{Limit: 100})
		env.True(errors.Is(err, sqs.ErrIncompleteScan))
		env.True(strings.Contains(err.Error(), `about 10 on queue "q.fifo" are hidden`))
		env.Equal(len(messages), 20)
		env.assertAllVisible(30)
	})
}

func TestPeekRecoversALostFIFOResponse(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 5)
		env.injectFaultOnNthCall(receiveCall, 1, sqstest.Fault{DropResponse: true})
		messages, err := env.peekQueue(sqs.PeekConfig{})
		env.NoErr(err)
		env.Equal(len(messages), 5)
		env.assertAllVisible(5)
	})
}

func TestPeekRequiresForceForARedrivePolicyOrAnUnreadableOne(t *testing.T) {
	for _, config := range []sqstest.QueueConfig{{MaxReceives: 3}, {}} {
		runInEnv(t, "q", config, func(env *testEnv) {
			if config.MaxReceives == 0 {
				env.server.SetFault(sqstest.Deny("GetQueueAttributes"))
			}
			env.sendNumbered(3)
			_, err := env.peekQueue(sqs.PeekConfig{})
			env.True(errors.Is(err, sqs.ErrRedrivePolicy))
			env.Equal(env.countCalls(receiveCall), 0)

			messages, err := env.peekQueue(sqs.PeekConfig{Force: true})
			env.NoErr(err)
			env.Equal(len(messages), 3)
		})
	}
}

func TestCanceledPeekReleasesWhatItsOpenPollReceives(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("a")
		env.queue.Put(sqstest.Message{Body: "b", Delay: 800 * time.Millisecond})
		ctx, cancel := context.WithTimeout(env.t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := sqs.Peek(ctx, env.client, "q", sqs.PeekConfig{})
		env.True(errors.Is(err, context.DeadlineExceeded))
		time.Sleep(5 * time.Second)
		env.assertAllVisible(2)
	})
}

func TestPeekReportsMessagesThatItCannotRelease(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: time.Hour}, func(env *testEnv) {
		env.sendNumbered(3)
		env.server.SetFault(sqstest.Deny("ChangeMessageVisibility"))
		messages, err := env.peekQueue(sqs.PeekConfig{})
		env.Equal(len(messages), 3)
		env.True(strings.Contains(err.Error(), "3 messages could not be released"))
		time.Sleep(2 * time.Minute)
		env.assertAllVisible(3)
	})
}

func TestPeekFailsQuicklyOnAnUnreachableServer(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.injectFaultFor(time.Hour, sqstest.Fault{Err: sqstest.ErrRefused})
		start := time.Now()
		_, err := sqs.Peek(env.t.Context(), env.client, env.queue.URL(), sqs.PeekConfig{})
		env.True(errors.Is(err, sqstest.ErrRefused))
		env.True(!errors.Is(err, sqs.ErrRedrivePolicy))
		env.assertAtMost("seconds", time.Since(start).Seconds(), 4)
	})
}
