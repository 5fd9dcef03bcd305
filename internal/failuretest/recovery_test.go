package failuretest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type intStream = stream.Stream[int]

func getParity(value int) int { return value % 2 }

// retryOperators are the operators that decide where a retry re-enters, or that can queue it.
var retryOperators = map[string]func(intStream) intStream{
	"Flatten": func(in intStream) intStream { return stages.FlatMap(stages.Batch(in, 4, time.Second), emitMembers) },
	"Unbatch": func(in intStream) intStream { return stages.Unbatch(stages.Batch(in, 3, time.Second)) },
	"FlatMap": func(in intStream) intStream {
		return stages.FlatMap(in, func(ctx context.Context, value int, emit func(int) error) error {
			return emitMembers(ctx, []int{value, value}, emit)
		})
	},
	"Tee": func(in intStream) intStream { return stages.Merge(stages.Tee(in)) },
	"OrderedMap": func(in intStream) intStream {
		return ordering.Map(in, func(_ context.Context, value int) (int, error) { return value, nil }, stream.Workers(2))
	},
	"GroupBy": func(in intStream) intStream { return ordering.GroupBy(in, getParity, ordering.AnyOrder()) },
	"LimitBy": func(in intStream) intStream { return stages.LimitBy(in, getConstantKey, 2) },
	"FairBy":  func(in intStream) intStream { return stages.FairBy(in, getParity) },
}

// listSequences returns every sequence of length elements of names.
func listSequences(names []string, length int) (sequences [][]string) {
	if length == 0 {
		return [][]string{nil}
	}
	for _, prefix := range listSequences(names, length-1) {
		for _, name := range names {
			sequences = append(sequences, append(slices.Clone(prefix), name))
		}
	}
	return sequences
}

// The whole backlog fails before the outage ends, so only a probe can show that it has. A probe that re-enters before a FlatMap is
// not settled when its child is suspended, or is queued behind a suspended key.
func TestProbesFindTheEndOfAnOutageInAnyGraph(t *testing.T) {
	const messageCount, outageTime = 40, time.Minute
	for _, names := range listSequences(slices.Sorted(maps.Keys(retryOperators)), pickSize(2, 3)) {
		for _, batchSize := range []int{1, 5} {
			runSubtest(t, fmt.Sprintf("%s,batch=%d", strings.Join(names, ","), batchSize), queueSetup{maxReceives: 2}, func(is *is.I, env *testEnv) {
				p, getError := newPipeline(), failUntil(time.Now().Add(outageTime))
				values := env.addSource(p)
				for _, name := range names {
					values = retryOperators[name](values)
				}
				if batchSize == 1 {
					stages.AckSink(values, env.newFailingSink(getError))
				} else {
					newDependentBatchSink(batchSize)(env, values, func() error { return getError(0) })
				}
				env.send(listRange(0, messageCount), 1)
				env.runUntilEmpty(p, outageTime+2*time.Minute)
				is.Equal(env.countSaved(), messageCount)
			})
		}
	}
}
