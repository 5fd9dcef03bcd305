package failuretest_test

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// firstHealthy is the lowest value that sendHealthyTraffic sends.
const firstHealthy = 1_000_000

// healthyTraffic is five messages a second, and the longest that one of them has waited.
type healthyTraffic struct {
	startTime          time.Time
	sentCount          int
	doneCount, maxWait atomic.Int64
}

// send returns when duration has passed.
func (h *healthyTraffic) send(env *testEnv, duration time.Duration) {
	for ; time.Since(h.startTime) < duration; time.Sleep(time.Second / 5) {
		env.in.Send(fmt.Sprint(firstHealthy + h.sentCount))
		h.sentCount++
	}
}

func (h *healthyTraffic) recordDone(value int) {
	wait := int64(time.Since(h.startTime) - time.Duration(value-firstHealthy)*time.Second/5)
	for previous := h.maxWait.Load(); wait > previous && !h.maxWait.CompareAndSwap(previous, wait); previous = h.maxWait.Load() {
	}
	h.doneCount.Add(1)
}

// assertAllDoneWithin waits for the last message first.
func (h *healthyTraffic) assertAllDoneWithin(env *testEnv, limit time.Duration) {
	env.t.Helper()
	time.Sleep(limit)
	env.t.Logf("the longest wait of a healthy message was %v", time.Duration(h.maxWait.Load()))
	is := is.New(env.t)
	is.Equal(int(h.doneCount.Load()), h.sentCount)
	is.True(time.Duration(h.maxWait.Load()) <= limit)
}

// newSink returns a sink for which the values below firstHealthy fail.
func (h *healthyTraffic) newSink() func(context.Context, int) error {
	return func(_ context.Context, value int) error {
		if time.Sleep(10 * time.Millisecond); value < firstHealthy {
			return errFailed
		}
		h.recordDone(value)
		return nil
	}
}

func (env *testEnv) sendUngrouped(values []int) {
	for _, value := range values {
		env.in.Send(fmt.Sprint(value))
	}
}

func TestFailingMessagesDoNotBlockHealthyOnes(t *testing.T) {
	for _, failingCount := range pickSize([]int{500}, []int{500, 3000}) {
		for _, maxReceives := range []int{5, 0} {
			runSubtest(t, fmt.Sprintf("failing=%d,maxReceives=%d", failingCount, maxReceives), queueSetup{maxReceives: maxReceives}, func(is *is.I, env *testEnv) {
				env.sendUngrouped(listRange(0, failingCount))
				p, healthy := newPipeline(), &healthyTraffic{startTime: time.Now()}
				stages.AckSink(env.addSource(p), healthy.newSink(), stream.Workers(8))
				env.start(p)
				healthy.send(env, pickSize(2*time.Minute, 10*time.Minute))
				is.True(p.HealthSnapshot().Health.IsReady)
				healthy.assertAllDoneWithin(env, 30*time.Second)
			})
		}
	}
}

func TestValidMessagesPassLongSequenceOfPoison(t *testing.T) {
	for _, c := range []struct{ poisonCount, maxReceives int }{{2500, 3}, {pickSize(300, 11_000), 3}, {300, 0}} {
		runSubtest(t, fmt.Sprintf("%+v", c), queueSetup{maxReceives: c.maxReceives}, func(is *is.I, env *testEnv) {
			env.send(listRange(0, c.poisonCount+100), 1)
			env.startWithPoison(func(value int) bool { return value < c.poisonCount })
			is.True(waitUntil(20*time.Minute, func() bool { return env.in.Stats().Deleted == 100 }))
		})
	}
}

func TestUntilEmptyDoesNotWaitForSuspendedMessages(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 500))
		p, startTime := newPipeline(), time.Now()
		stages.AckSink(env.addSource(p, sqs.UntilEmpty()), env.newFailingSink(func(value int) error {
			if value >= 300 {
				return errFailed
			}
			return nil
		}))
		is.NoErr(env.runFor(p, time.Hour))
		is.True(time.Since(startTime) < 2*time.Minute)
		is.Equal(env.listSaved(), listRange(0, 300))
		is.Equal(env.countDead(), 0)
	})
}

func TestUnlimitedWorkersBehindGroupByFinish(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 300))
		p, unlimited := newPipeline(), stream.Workers(math.MaxInt)
		grouped := ordering.GroupBy(env.addSource(p), func(value int) int { return value % 7 })
		stages.AckSink(ordering.Map(grouped, func(_ context.Context, value int) (int, error) { return value, nil }, unlimited), env.saveValue, unlimited)
		env.runUntilEmpty(p, time.Minute)
		is.Equal(env.countSaved(), 300)
	})
}

func TestFailingKeyDoesNotBlockOtherKeys(t *testing.T) {
	for _, failingCount := range pickSize([]int{3000}, []int{3000, 25_000}) {
		runSubtest(t, fmt.Sprint(failingCount), queueSetup{maxReceives: 3}, func(_ *is.I, env *testEnv) {
			env.sendUngrouped(listRange(0, failingCount))
			p, healthy := newPipeline(), &healthyTraffic{startTime: time.Now()}
			grouped := ordering.GroupBy(env.addSource(p), func(value int) int { return max(value, firstHealthy-1) })
			stages.AckSink(grouped, healthy.newSink(), stream.Workers(8))
			env.start(p)
			healthy.send(env, time.Minute)
			healthy.assertAllDoneWithin(env, 5*time.Minute)
		})
	}
}

func TestFailuresOfEarlierStageDoNotCountDuringOutageOfSink(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 5}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 20))
		p, recoveryTime, callCount := newPipeline(), time.Now().Add(50*time.Minute), 0
		mapped := stages.Map(env.addSource(p), func(_ context.Context, value int) (int, error) {
			if callCount++; callCount%20 == 0 {
				return 0, errFailed
			}
			return value, nil
		})
		stages.AckSink(mapped, env.newFailingSink(failUntil(recoveryTime)))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.listSaved(), listRange(0, 20))
	})
}

func failUntil(recoveryTime time.Time) func(int) error {
	return func(int) error {
		if time.Now().Before(recoveryTime) {
			return errFailed
		}
		return nil
	}
}

func TestUnreadableRedrivePolicyStillProtectsMessages(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.server.SetFault(sqstest.Deny("GetQueueAttributes"))
		env.sendUngrouped(listRange(0, 50))
		p := newPipeline()
		stages.AckSink(env.addSource(p), env.newFailingSink(failUntil(time.Now().Add(10*time.Minute))))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.countSaved(), 50)
	})
}

func TestLongOutageMakesFewRequests(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 2000))
		p := newPipeline()
		stages.AckSink(env.addSource(p), env.newFailingSink(failUntil(time.Now().Add(4*time.Hour))), stream.Workers(8))
		env.runUntilEmpty(p, 5*time.Hour)
		t.Log(env.server.Requests().ByAction)
		is.Equal(env.countSaved(), 2000)
		is.True(env.server.Requests().Total <= 20_000)
	})
}
