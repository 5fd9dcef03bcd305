package failuretest_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestBisectKeepsOrderOfMappedRun(t *testing.T) {
	runInEnv(t, queueSetup{fifo: true}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 6), 1)
		p, recoveryTime := newPipeline(), time.Now().Add(10*time.Second)
		runs := stages.Map(sqs.SourceRuns(p, env.client, env.in.Name()), parseRun)
		stages.AckSink(runs, stages.Bisect(func(ctx context.Context, run []int) error {
			if slices.Contains(run, 2) && time.Now().Before(recoveryTime) {
				return errFailed
			}
			return env.saveBatch(ctx, run)
		}))
		env.runUntilEmpty(p, 5*time.Minute)
		is.Equal(env.listFirstSaves(), listRange(0, 6))
	})
}

// memoryBroker is the manual's broker. It delivers one message at a time, and appends a message that is not done to
// the end of its queue, after redeliveryDelay.
type memoryBroker struct {
	ready           chan int
	group           string
	redeliveryDelay time.Duration
}

func newMemoryBroker(group string, values []int) *memoryBroker {
	b := &memoryBroker{ready: make(chan int, 100), group: group}
	for _, value := range values {
		b.ready <- value
	}
	return b
}

func (b *memoryBroker) Receive(ctx context.Context) ([]stream.Delivery[int], error) {
	select {
	case value := <-b.ready:
		return []stream.Delivery[int]{{Value: value, Group: b.group, Settle: func(o stream.Outcome) {
			switch {
			case o.Status == stream.Done:
			case b.redeliveryDelay > 0:
				time.AfterFunc(b.redeliveryDelay, func() { b.ready <- value })
			default:
				b.ready <- value
			}
		}}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestGroupOfCustomBrokerKeepsOrderAfterFailure(t *testing.T) {
	// run fails the first attempt at message 0, which takes 10 ms.
	run := func(is *is.I, env *testEnv, b *memoryBroker) {
		is.Helper()
		p, failOnce := newPipeline(), failFirstAttempts(func(value int) bool { return value == 0 })
		stages.AckSink(stream.FromSource(p, b), env.newFailingSink(func(value int) error {
			time.Sleep(10 * time.Millisecond)
			return failOnce(value)
		}))
		is.NoErr(env.runFor(p, 5*time.Minute))
		is.Equal(env.listFirstSaves(), listRange(0, 5))
	}
	runSubtest(t, "successors are waiting", queueSetup{}, func(is *is.I, env *testEnv) {
		run(is, env, newMemoryBroker("group", listRange(0, 5)))
	})
	runSubtest(t, "successors arrive before the redelivery", queueSetup{}, func(is *is.I, env *testEnv) {
		b := newMemoryBroker("group", []int{0})
		b.redeliveryDelay = time.Second
		time.AfterFunc(20*time.Millisecond, func() {
			for value := 1; value < 5; value++ {
				b.ready <- value
			}
		})
		run(is, env, b)
	})
}

func TestGroupByAfterParallelMapOfCustomBrokerIsRejected(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		reordered := stages.Map(stream.FromSource(p, newMemoryBroker("", listRange(0, 4))), func(_ context.Context, value int) (int, error) {
			time.Sleep(time.Duration(4-value) * time.Millisecond)
			return value, nil
		}, stream.Workers(4))
		stages.AckSink(ordering.GroupBy(reordered, getConstantKey), env.saveValue)
		err := env.runFor(p, time.Minute)
		is.Equal(env.listFirstSaves(), []int(nil))
		is.True(err != nil && strings.Contains(err.Error(), "AnyOrder")) // the error names the fix
	})
}
