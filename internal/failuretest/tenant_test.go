package failuretest_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// getTenant gives the values below firstHealthy to one tenant, and spreads the others over 100.
func getTenant(value int) int {
	if value < firstHealthy {
		return -1
	}
	return value % 100
}

// runLargeTenant has one tenant send messageCount messages amid healthy traffic. Its calls use callTenant until it recovers.
func runLargeTenant(is *is.I, env *testEnv, messageCount int, maxWait time.Duration, callTenant func() error) {
	const incidentTime = 5 * time.Minute
	p, healthy := newPipeline(), &healthyTraffic{startTime: time.Now()}
	stages.AckSink(stages.FairBy(env.addSource(p), getTenant), func(ctx context.Context, value int) error {
		if time.Sleep(50 * time.Millisecond); value >= firstHealthy {
			healthy.recordDone(value)
			return nil
		}
		if time.Since(healthy.startTime) < incidentTime {
			if err := callTenant(); err != nil {
				return err
			}
		}
		return env.saveValue(ctx, value)
	}, stream.Workers(64))
	env.start(p)
	time.AfterFunc(10*time.Second, func() { env.sendUngrouped(listRange(0, messageCount)) })
	healthy.send(env, incidentTime+time.Minute)
	is.True(p.HealthSnapshot().Health.IsReady)
	healthy.assertAllDoneWithin(env, maxWait)
	is.True(env.waitUntilEmpty(15 * time.Minute))
	env.t.Logf("the tenant's messages were done %v after its recovery, with %d requests", time.Since(healthy.startTime)-incidentTime, env.server.Requests().Total)
	is.Equal(env.countDead(), 0)
	is.Equal(env.countSaved(), messageCount)
}

func TestOneTenantDelaysNoOther(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, callTenant := range map[string]func() error{
		"healthy":    func() error { time.Sleep(time.Second); return nil },
		"down":       func() error { return errFailed },
		"RetryAfter": func() error { return stream.RetryAfter(errFailed, 20*time.Second) },
		"timing out": func() error { time.Sleep(10 * time.Second); return errFailed },
	} {
		runSubtest(t, name, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) { runLargeTenant(is, env, 3000, 2*time.Second, callTenant) })
	}
}

func TestTenantThatIsDownBeyondBoundDelaysNoOther(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		runLargeTenant(is, env, pickSize(6000, 50_000), 30*time.Second, func() error { return errFailed })
	})
}

func TestOutageOfAllTenantsDeadLettersNothing(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		p, healthy := newPipeline(), &healthyTraffic{startTime: time.Now()}
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(failUntil(time.Now().Add(10*time.Minute))), stream.Workers(64))
		env.start(p)
		healthy.send(env, 9*time.Minute)
		is.True(!p.HealthSnapshot().Health.IsReady)
		is.True(env.waitUntilEmpty(20 * time.Minute))
		is.Equal(env.countSaved(), healthy.sentCount)
	})
}

func TestSnapshotNamesTenantThatIsDown(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 100))
		p := newPipeline()
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(failUntil(time.Now().Add(time.Hour))), stream.Workers(4))
		env.start(p)
		time.Sleep(10 * time.Second)
		tenants := p.Snapshot().Stages[2].Tenants
		is.Equal(len(tenants), 1)
		is.Equal(tenants[0].Name, "-1")
		is.True(tenants[0].Waiting > 80 && tenants[0].DownFor > 9*time.Second)
	})
}

func TestPoisonOfHealthyTenantIsDeadLettered(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 200))
		p := newPipeline()
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(failValue(7, errFailed)), stream.Workers(4))
		env.runUntilEmpty(p, 2*time.Minute)
		is.Equal(env.listDead(), []int{7})
	})
}

func TestNewMessageOfTenantDoesNotWaitForItsPoison(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		const poisonCount = 60
		env.sendUngrouped(listRange(0, poisonCount))
		p := newPipeline()
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(func(value int) error {
			return map[bool]error{true: errFailed}[value < poisonCount]
		}), stream.Workers(4))
		env.start(p)
		time.Sleep(20 * time.Minute)
		env.sendUngrouped([]int{poisonCount})
		time.Sleep(65 * time.Second)
		is.Equal(env.listSaved(), []int{poisonCount})
	})
}

func TestOnlyMessageOfTenantThatIsDownIsNotDeferred(t *testing.T) {
	runInEnv(t, queueSetup{fifo: true, maxReceives: 3}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(func(value int) error {
			return map[int]error{0: errFailed, 1: errFailed, 2: errFailed, 3: stream.Discard(errFailed)}[value]
		}), stream.Workers(4))
		env.send(listRange(0, 3), 3)
		env.start(p)
		time.Sleep(10 * time.Minute)
		env.send([]int{3, 7}, 4) // the first is a probe that shows nothing, and the second follows it in its group
		time.Sleep(70 * time.Second)
		is.Equal(env.listSaved(), []int{7})
	})
}

func TestOnePoisonMessageDoesNotPutItsTenantDown(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped([]int{0})
		p := newPipeline()
		stages.AckSink(stages.FairBy(env.addSource(p), getTenant), env.newFailingSink(failValue(0, errFailed)), stream.Workers(4))
		env.start(p)
		for range 60 {
			time.Sleep(5 * time.Second)
			is.Equal(len(p.Snapshot().Stages[2].Tenants), 0)
		}
	})
}

func TestUntilEmptyDoesNotWaitForMessagesBehindSuspendedKeys(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 40))
		p, startTime := newPipeline(), time.Now()
		grouped := ordering.GroupBy(env.addSource(p, sqs.UntilEmpty()), func(value int) int { return value % 4 })
		stages.AckSink(grouped, env.newFailingSink(failUntil(startTime.Add(24*time.Hour))), stream.Workers(4))
		is.NoErr(env.runFor(p, time.Hour))
		is.True(time.Since(startTime) < 2*time.Minute)
		is.Equal(env.countDead(), 0)
	})
}

func TestOverflowSpendsNoAttempt(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, usesDeadLetter := range []bool{false, true} {
		runSubtest(t, fmt.Sprint("DeadLetter=", usesDeadLetter), queueSetup{maxReceives: 5}, func(is *is.I, env *testEnv) {
			const messageCount = 2000
			env.sendUngrouped(listRange(0, messageCount))
			var hasFailed sync.Map
			build := func() *stream.Pipeline {
				p := newPipeline()
				var interceptors []stream.Interceptor
				if usesDeadLetter {
					interceptors = append(interceptors, env.newDeadLetter(5))
				}
				limited := stages.LimitBy(env.addSource(p, sqs.WaitTime(time.Second)), getConstantKey, 4, stream.Overflow(30*time.Second))
				stages.AckSink(limited, env.newFailingSink(func(value int) error {
					time.Sleep(time.Second)
					if _, isRepeat := hasFailed.LoadOrStore(value, true); usesDeadLetter && value%10 == 0 && !isRepeat {
						return errFailed
					}
					return nil
				}), stream.Workers(16), stream.Intercept(interceptors...))
				return p
			}
			is.NoErr(env.runFor(build(), 3*time.Minute))
			env.runUntilEmpty(build(), time.Hour)
			is.Equal(env.countDead(), 0)
			is.Equal(env.countSaved(), messageCount)
		})
	}
}

// With a limit of one, each message has a part that waits for the other's: for its key, or for its share of the limit.
func TestRetriesOfTenantDoNotDeadlockBehindKeys(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		const firstOfKey, otherKey, secondOfKey = 100, 101, 102
		p := newPipeline()
		parts := stages.FlatMap(stages.FairBy(env.addSource(p), getTenant), func(_ context.Context, value int, emit func(int) error) error {
			if value == 0 {
				return emit(firstOfKey)
			}
			return errors.Join(emit(otherKey), emit(secondOfKey))
		})
		delays := map[int]time.Duration{firstOfKey: 10 * time.Second, otherKey: time.Second}
		stages.AckSink(ordering.GroupBy(parts, func(part int) int { return part % 2 }), env.newFailingSink(func(part int) error {
			if delay, ok := delays[part]; ok {
				delete(delays, part)
				return stream.Snooze(delay)
			}
			return nil
		}))
		env.start(p)
		env.sendUngrouped([]int{0})
		time.Sleep(time.Second)
		env.sendUngrouped([]int{1})
		is.True(env.waitUntilEmpty(time.Minute))
		is.Equal(env.countSaved(), 3)
	})
}

func TestSuccessOfAnyChildOfBatchEndsItsTenantsOutage(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 10}, func(is *is.I, env *testEnv) {
		const poisonCount = 3
		p := newPipeline()
		children := stages.FlatMap(stages.Batch(env.addSource(p), 2, time.Second), emitMembers)
		stages.AckSink(stages.FairBy(children, getTenant), env.newFailingSink(func(value int) error {
			if value < poisonCount {
				return stream.RetryAfter(errFailed, time.Hour)
			}
			return nil
		}))
		env.start(p)
		for value := range poisonCount {
			env.sendUngrouped([]int{value})
			time.Sleep(2 * time.Second)
		}
		countDownTenants := func() int { return len(p.Snapshot().Stages[4].Tenants) }
		is.Equal(countDownTenants(), 1)

		env.sendUngrouped([]int{firstHealthy})
		time.Sleep(200 * time.Millisecond)
		env.sendUngrouped([]int{poisonCount})
		is.True(waitUntil(time.Minute, func() bool { return env.countSaved() == 2 }))
		time.Sleep(time.Second)
		is.Equal(countDownTenants(), 0)
	})
}
