package failuretest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	outageGroupCount = 50
	outageWorkers    = 8
)

// outageCase is a dependency that fails every call for some time, while a backlog waits.
type outageCase struct {
	fifo           bool
	usesDeadLetter bool // in place of a redrive policy
	err            error
	duration       time.Duration
	backlog        int
	successesFirst int // the calls that succeed before the outage begins
	// pipelineInterceptors are inside DeadLetter.
	pipelineInterceptors []stream.Interceptor
	// addStages ends in with stages that call callDependency and then save each value.
	addStages func(env *testEnv, in stream.Stream[int], callDependency func() error)
}

func newOutageCase() outageCase {
	return outageCase{err: errFailed, duration: 5 * time.Minute, backlog: pickSize(100, 1000), addStages: newDependentSink()}
}

func newDependentSink(opts ...stream.Option) func(*testEnv, stream.Stream[int], func() error) {
	return func(env *testEnv, in stream.Stream[int], callDependency func() error) {
		stages.AckSink(in, env.newFailingSink(func(int) error { return callDependency() }), append(opts, stream.Workers(outageWorkers))...)
	}
}

func newDependentBatchSink(size int, opts ...stream.Option) func(*testEnv, stream.Stream[int], func() error) {
	return func(env *testEnv, in stream.Stream[int], callDependency func() error) {
		stages.AckSink(stages.Batch(in, size, time.Second), func(ctx context.Context, batch []int) error {
			if err := callDependency(); err != nil {
				return err
			}
			return env.saveBatch(ctx, batch)
		}, opts...)
	}
}

// run asserts that nothing is dead-lettered, and that up to 5,000 messages are done within 2 min of the recovery.
func (c outageCase) run(t *testing.T, name string) {
	setup := queueSetup{fifo: c.fifo, maxReceives: 3}
	if c.usesDeadLetter {
		setup.maxReceives = 0
	}
	runSubtest(t, name, setup, func(is *is.I, env *testEnv) {
		env.send(listRange(0, c.backlog), outageGroupCount)
		interceptors := c.pipelineInterceptors
		if c.usesDeadLetter {
			interceptors = append([]stream.Interceptor{env.newDeadLetter(3)}, interceptors...)
		}
		p, recoveryTime := newPipeline(interceptors...), time.Now().Add(c.duration)
		var callCount atomic.Int64
		c.addStages(env, env.addSource(p), func() error {
			time.Sleep(10 * time.Millisecond)
			if callCount.Add(1) > int64(c.successesFirst) && time.Now().Before(recoveryTime) {
				return c.err
			}
			return nil
		})

		env.start(p)
		if *full {
			logOutageCost(env, p, recoveryTime)
		}
		time.Sleep(time.Until(recoveryTime))
		is.Equal(env.countDead(), 0)
		time.Sleep(2 * time.Minute)
		is.Equal(env.countDead(), 0)
		is.True(env.in.Stats().Deleted >= min(c.backlog, 5000)) // done within 2 min of the recovery
		is.True(env.waitUntilEmpty(10 * time.Minute))
		is.Equal(env.countSaved(), c.backlog)
	})
}

// logOutageCost samples the pipeline until recoveryTime. The heap includes the emulator's copy of the backlog.
func logOutageCost(env *testEnv, p *stream.Pipeline, recoveryTime time.Time) {
	const sampleCount = 60
	var peakHeld, peakInFlight int
	var peakHeap uint64
	initialHeap, interval := readMemStats().HeapAlloc, time.Until(recoveryTime)/sampleCount
	for range sampleCount {
		time.Sleep(interval)
		peakHeld = max(peakHeld, p.Snapshot().Stages[0].Holding)
		peakInFlight = max(peakInFlight, env.in.Stats().InFlight)
		peakHeap = max(peakHeap, readMemStats().HeapAlloc)
	}
	requests := env.server.Requests()
	env.t.Logf("peak: %d messages held, %d in flight, heap %d KiB (%d KiB at the start); %d requests: %v",
		peakHeld, peakInFlight, peakHeap>>10, initialHeap>>10, requests.Total, requests.ByAction)
}

func TestOutageDeadLettersNothing(t *testing.T) {
	errs := map[string]error{"plain": errFailed, "RetryAfter": stream.RetryAfter(errFailed, 10*time.Second)}
	for _, fifo := range []bool{false, true} {
		for _, usesDeadLetter := range []bool{false, true} {
			for _, errName := range slices.Sorted(maps.Keys(errs)) {
				c := newOutageCase()
				c.fifo, c.usesDeadLetter, c.err = fifo, usesDeadLetter, errs[errName]
				c.run(t, fmt.Sprintf("fifo=%v,DeadLetter=%v,error=%s", fifo, usesDeadLetter, errName))
			}
		}
	}
}

func TestLongOutageDeadLettersNothing(t *testing.T) {
	for _, duration := range pickSize([]time.Duration{time.Hour}, []time.Duration{time.Hour, 4 * time.Hour}) {
		for _, backlog := range pickSize([]int{50}, []int{1000, 10_000}) {
			for _, fifo := range []bool{false, true} {
				c := newOutageCase()
				c.duration, c.backlog, c.fifo = duration, backlog, fifo
				c.run(t, fmt.Sprintf("duration=%v,backlog=%d,fifo=%v", duration, backlog, fifo))
			}
		}
	}
}

func TestOutageThatInterruptsBacklogDeadLettersNothing(t *testing.T) {
	for _, fifo := range []bool{false, true} {
		c := newOutageCase()
		c.fifo, c.backlog, c.successesFirst = fifo, 1000, 200
		c.run(t, fmt.Sprint("fifo=", fifo))
	}
}

func TestOutageOfAnyStageDeadLettersNothing(t *testing.T) {
	for name, addStages := range map[string]func(*testEnv, stream.Stream[int], func() error){
		"Map": func(env *testEnv, in stream.Stream[int], callDependency func() error) {
			stages.AckSink(stages.Map(in, func(_ context.Context, value int) (int, error) { return value, callDependency() }), env.saveValue)
		},
		"FlatMap": func(env *testEnv, in stream.Stream[int], callDependency func() error) {
			stages.AckSink(stages.FlatMap(in, func(_ context.Context, value int, emit func(int) error) error {
				if err := callDependency(); err != nil {
					return err
				}
				return emit(value)
			}), env.saveValue)
		},
		"Via": func(env *testEnv, in stream.Stream[int], callDependency func() error) {
			stages.AckSink(stream.Via(in, newValueVia(func(int) error { return callDependency() })), env.saveValue)
		},
		"batch sink": newDependentBatchSink(25),
		"Bisect": func(env *testEnv, in stream.Stream[int], callDependency func() error) {
			stages.AckSink(stages.Batch(in, 25, time.Second), stages.Bisect(func(ctx context.Context, batch []int) error {
				if err := callDependency(); err != nil {
					return err
				}
				return env.saveBatch(ctx, batch)
			}))
		},
		"one branch of Tee": func(env *testEnv, in stream.Stream[int], callDependency func() error) {
			healthy, dependent := stages.Tee(in)
			stages.AckSink(healthy, func(context.Context, int) error { return nil })
			newDependentSink()(env, dependent, callDependency)
		},
	} {
		c := newOutageCase()
		c.addStages = addStages
		c.run(t, name)
	}
}

func TestOutageWithBreakerDeadLettersNothing(t *testing.T) {
	flowtest.SkipIfShort(t)
	newBreaker := func() stream.Interceptor { return stages.Breaker(5, time.Second) }
	for name, configure := range map[string]func(*outageCase){
		"on the sink":     func(c *outageCase) { c.addStages = newDependentSink(stream.Intercept(newBreaker())) },
		"on the pipeline": func(c *outageCase) { c.pipelineInterceptors = []stream.Interceptor{newBreaker()} },
		"inside the pipeline's Timeout": func(c *outageCase) {
			c.pipelineInterceptors = []stream.Interceptor{stages.Timeout(500 * time.Millisecond)}
			c.addStages = newDependentSink(stream.Intercept(newBreaker()))
		},
		"after Batch": func(c *outageCase) {
			c.backlog, c.addStages = pickSize(400, 2000), newDependentBatchSink(200, stream.Intercept(newBreaker()))
		},
	} {
		for _, fifo := range []bool{false, true} {
			c := newOutageCase()
			c.fifo = fifo
			configure(&c)
			c.run(t, fmt.Sprintf("%s,fifo=%v", name, fifo))
		}
	}
}

// startWithPoison starts a sink that always fails the values that isPoison accepts.
func (env *testEnv) startWithPoison(isPoison func(int) bool) {
	p := newPipeline()
	stages.AckSink(env.addSource(p), env.newFailingSink(func(value int) error {
		if isPoison(value) {
			return errFailed
		}
		return nil
	}))
	env.start(p)
}

func TestValidMessagesPassSequenceOfPoison(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 1100), 1)
		env.startWithPoison(func(value int) bool { return value < 1000 })
		is.True(waitUntil(10*time.Minute, func() bool { return env.in.Stats().Deleted == 100 }))
		is.Equal(env.listSaved(), listRange(1000, 1100))
	})
}

func TestSinglePoisonMessageIsNotAnOutage(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.send([]int{0}, 1)
		env.startWithPoison(func(int) bool { return true })
		is.True(env.waitUntilEmpty(3 * time.Minute))
		is.Equal(env.countDead(), 1)
	})
}

func TestScatteredPoisonMessagesAreNotAnOutage(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		const poisonCount = 40
		spacing := pickSize(30, 125)
		env.startWithPoison(func(value int) bool { return value%spacing == 0 })
		// Concurrent receives would reorder a backlog, and five poison messages among 100 results make a stage unhealthy.
		for i := range poisonCount {
			env.send(listRange(i*spacing, (i+1)*spacing), 1)
			is.True(waitUntil(time.Second, func() bool { return env.countSaved() == (i+1)*(spacing-1) }))
		}
		is.True(env.waitUntilEmpty(3 * time.Minute))
		is.Equal(env.countDead(), poisonCount)
		is.Equal(env.countSaved(), poisonCount*(spacing-1))
	})
}
