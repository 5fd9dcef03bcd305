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

// snoozeFor returns a handler that records each call, and snoozes a message until wait after it was sent.
func (l *callLog) snoozeFor(wait time.Duration) func(context.Context, sqs.Message) error {
	return func(ctx context.Context, m sqs.Message) error {
		_ = l.recordCall(ctx, m)
		if remaining := time.Until(m.SentAt.Add(wait)); remaining > 0 {
			return stream.Snooze(remaining)
		}
		return nil
	}
}

func TestSnoozeOfThreeDaysAcrossTenRestartsMakesTwoCalls(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
		id, dueAt := env.queue.Put(sqstest.Message{Body: "reminder"}), time.Now().Add(3*oneDay)
		var log callLog
		var deletedIDs recorder
		for range 11 {
			env.resetPipeline()
			stages.AckSink(env.addSource(sqs.OnDelete(func(m sqs.Message, _ error) { deletedIDs.add(m.ID) })), log.snoozeFor(3*oneDay))
			env.runFor(6*time.Hour + 37*time.Minute)
			env.Equal(env.pipeline.Snapshot().Stages[1].Failed, uint64(0))
		}
		calls := log.listCalls()
		env.Equal(len(calls), 2)
		env.Equal(calls[1].Message, calls[0].Message)
		env.Equal(deletedIDs.listEntries(), []string{id})
		env.True(!calls[1].at.Before(dueAt))
		env.assertAtMost("lateness in seconds", calls[1].at.Sub(dueAt).Seconds(), 5)
		env.Equal(env.countLogged("level=WARN")+env.countLogged("level=ERROR"), 0)
	})
}

func TestSnoozeThatCannotBeDeferredWaitsUnderItsLease(t *testing.T) {
	for name, message := range map[string]sqs.Outgoing{
		"denied": {Body: "b"},
		"full":   {Body: "b", Attributes: buildAttributes(10)},
		"q.fifo": {Body: "b", GroupID: "g"},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, name, sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
				env.mustSend(message)
				if name == "denied" {
					env.server.SetFault(sqstest.Deny("SendMessage"))
				}
				var log callLog
				stages.AckSink(env.addSource(), log.snoozeFor(20*time.Minute))
				env.assertAtMost("minutes", env.runUntilEmpty().Minutes(), 20.1)
				env.Equal([]int{len(log.listCalls()), env.queue.Stats().Received, env.queue.Stats().Deleted}, []int{2, 1, 1})
			})
		})
	}
}

func TestSnoozeBeyondALeaseThatCannotBeDeferredFailsWithTheReason(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
		env.queue.Send("reminder")
		env.server.SetFault(sqstest.Deny("SendMessage"))
		stages.AckSink(env.addSource(sqs.MaxLease(20*time.Minute)), new(callLog).snoozeFor(oneDay))
		env.runUntilEmpty()
		env.Equal(listBodies(env.getDeadLetterQueue()), []string{"reminder"})
		env.True(env.countLogged("after its lease ends, and could not be deferred") > 0 && env.countLogged("sqs:SendMessage") > 0)
	})
}

func TestUntilEmptyLeavesSnoozedMessagesInTheBacklog(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(20)
		var log callLog
		start := time.Now()
		stages.AckSink(env.addSource(sqs.UntilEmpty()), log.snoozeFor(time.Hour))
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.assertAtMost("seconds", time.Since(start).Seconds(), 10)
		env.Equal(env.queue.Stats().Delayed, 20)
		env.Equal(env.getSourceSnapshot().Counters["backlog_delayed"], int64(20))
	})
}

func TestUntilEmptyWaitsForMessagesThatWaitForTheirTurn(t *testing.T) {
	getTenant := func(m sqs.Message) string { return m.GroupID }
	addOverflow := func(in messageStream) messageStream {
		return stages.LimitBy(in, getTenant, 2, stream.Parking(20), stream.Overflow(time.Minute))
	}
	for name, addStages := range map[string]func(*testEnv) messageStream{
		"Overflow": func(env *testEnv) messageStream { return addOverflow(env.addSource(sqs.UntilEmpty())) },
		"Overflow by prefix": func(env *testEnv) messageStream {
			return addOverflow(sqs.SourceByPrefix(env.pipeline, env.client, "q", sqs.UntilEmpty()))
		},
		"FairBy": func(env *testEnv) messageStream { return stages.FairBy(env.addSource(sqs.UntilEmpty()), getTenant) },
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 2}, func(env *testEnv) {
				env.sendGroups(1, 60)
				stages.AckSink(addStages(env), env.newHandler(time.Second), stream.Workers(4))
				env.NoErr(env.pipeline.Run(env.t.Context()))
				env.Equal(env.getSourceSnapshot().Counters["deferred"] > 0, name != "FairBy")
				env.Equal(env.handled.countDistinct(), 60)
			})
		})
	}
}
