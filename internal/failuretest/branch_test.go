package failuretest_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestDeadLetterOfOneBranchAppliesWhileOtherBranchFails(t *testing.T) {
	for name, otherErr := range map[string]error{"plain": errFailed, "Permanent": stream.Permanent(errFailed), "RetryAfter": stream.RetryAfter(errFailed, time.Second)} {
		runSubtest(t, name, queueSetup{}, func(is *is.I, env *testEnv) {
			env.send(listRange(0, 1), 1)
			p := newPipeline()
			other, covered := stages.Tee(env.addSource(p))
			stages.AckSink(other, env.newFailingSink(failValue(0, otherErr)))
			stages.AckSink(covered, func(context.Context, int) error {
				time.Sleep(time.Millisecond)
				return errFailed
			}, stream.Intercept(env.newDeadLetter(3)))
			env.runUntilEmpty(p, 10*time.Minute)
			is.Equal(env.listDead(), []int{0})
		})
	}
}

// runOutageOfOneBranch returns the most calls that the other branch has had for one message by the end of the outage.
func (env *testEnv) runOutageOfOneBranch(messageCount int, duration, recoveryTimeout time.Duration, interceptors ...stream.Interceptor) (maxCallCount int) {
	env.send(listRange(0, messageCount), 1)
	var mu sync.Mutex
	p, recoveryTime, callCounts := newPipeline(), time.Now().Add(duration), make([]int, messageCount)
	healthy, dependent := stages.Tee(env.addSource(p))
	stages.AckSink(healthy, func(_ context.Context, value int) error {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(recoveryTime) {
			callCounts[value]++
		}
		return nil
	})
	stages.AckSink(dependent, env.newFailingSink(func(int) error {
		if time.Now().Before(recoveryTime) {
			return errFailed
		}
		return nil
	}), stream.Intercept(interceptors...))
	env.runUntilEmpty(p, duration+recoveryTimeout)
	return slices.Max(callCounts)
}

func TestTimeoutAtOpenBreakerRepeatsCompletedBranchWithinLimit(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		maxCallCount := env.runOutageOfOneBranch(30, 20*time.Minute, 10*time.Minute, stages.Timeout(time.Second), stages.Breaker(5, time.Minute))
		is.Equal(env.listDead(), nil)
		is.True(maxCallCount <= 6) // 3 receives and 3 local retries
	})
}
