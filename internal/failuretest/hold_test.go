package failuretest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

func TestOutageOfSlowCallsDeadLettersNothing(t *testing.T) {
	for _, fifo := range []bool{false, true} {
		for _, callDuration := range []time.Duration{10 * time.Second, time.Minute} {
			runSubtest(t, fmt.Sprintf("fifo=%v,callDuration=%v", fifo, callDuration), queueSetup{fifo: fifo, maxReceives: 3}, func(is *is.I, env *testEnv) {
				env.send(listRange(0, 100), outageGroupCount)
				p, recoveryTime := newPipeline(), time.Now().Add(40*callDuration)
				stages.AckSink(env.addSource(p), env.newFailingSink(func(int) error {
					if time.Now().After(recoveryTime) {
						return nil
					}
					time.Sleep(callDuration)
					return errFailed
				}))
				env.runUntilEmpty(p, time.Hour)
				is.Equal(env.listDead(), nil)
			})
		}
	}
}

type acknowledgerFunc func(stream.Outcome)

func (f acknowledgerFunc) Settle(outcome stream.Outcome) { f(outcome) }

func TestRunIsRetriedWithoutMemberWhoseLeaseIsLost(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		source, runs := broker.NewRunSource[int](p, broker.Config{Kind: "test", Redelivery: broker.Ordered, HasKeys: true, CanHold: true})
		messages, statuses := make([]*broker.Message[int], 3), make([]stream.Status, 3)
		for i := range messages {
			messages[i] = &broker.Message[int]{Value: i, Key: "key", Acknowledger: acknowledgerFunc(func(outcome stream.Outcome) { statuses[i] = outcome.Status })}
		}
		source.GetStage().RunService(func(context.Context, <-chan struct{}) {
			source.Deliver(messages...)
			source.End()
		})
		stages.AckSink(runs, func(ctx context.Context, run []int) error {
			messages[2].Revoke(errFailed)
			time.Sleep(time.Millisecond)
			return context.Cause(ctx)
		})
		is.NoErr(env.runFor(p, time.Minute))
		is.Equal(statuses, []stream.Status{stream.Done, stream.Done, stream.Released})
	})
}

func TestValidMessagePassesPoisonThatIsHeldAtBreaker(t *testing.T) {
	for _, cooldown := range []time.Duration{20 * time.Second, 2 * time.Minute} {
		runSubtest(t, cooldown.String(), queueSetup{maxReceives: 2}, func(is *is.I, env *testEnv) {
			env.send(listRange(0, 3), 1)
			p := newPipeline()
			stages.AckSink(env.addSource(p), env.newFailingSink(func(value int) error {
				if value < 3 {
					return errFailed
				}
				return nil
			}), stream.Intercept(stages.Breaker(2, cooldown)))
			env.start(p)
			time.Sleep(5 * cooldown)
			env.send([]int{3}, 1)
			is.True(waitUntil(4*cooldown, func() bool { return env.countSaved() == 1 }))
		})
	}
}

func TestWithdrawnMessageIsNotOvertakenInItsKey(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		source, values := broker.NewSource[int](p, broker.Config{Kind: "test", Redelivery: broker.Never, HasKeys: true})
		newMessage := func(value int) *broker.Message[int] {
			return &broker.Message[int]{Value: value, Key: "key", Acknowledger: acknowledgerFunc(func(stream.Outcome) {})}
		}
		source.GetStage().RunService(func(context.Context, <-chan struct{}) {
			head := newMessage(0)
			source.Deliver(head, newMessage(1))
			time.Sleep(time.Minute)
			head.Withdraw()
			source.End()
		})
		stages.AckSink(values, env.newFailingSink(failValue(0, errFailed)))
		is.NoErr(env.runFor(p, time.Hour))
		is.Equal(env.countSaved(), 0)
	})
}
