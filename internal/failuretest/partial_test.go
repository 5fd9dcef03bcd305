package failuretest_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestTimeoutOfBisectDiscardsNoMemberThatItLeftOut(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 2), 1)
		p := newPipeline(stages.OnError(func(context.Context, stream.Info, error) error { return nil }), stages.Timeout(time.Second))
		stages.AckSink(stages.Batch(env.addSource(p), 2, time.Minute), stages.Bisect(func(ctx context.Context, batch []int) error {
			if !slices.Contains(batch, 0) {
				return env.saveBatch(ctx, batch)
			}
			time.Sleep(600 * time.Millisecond)
			return errFailed
		}))
		env.runUntilEmpty(p, 10*time.Minute)
		is.Equal(env.listDeletedUnsaved(), []int{0})
	})
}

func TestPartialIdentifiesMembersThatAreNotEqualToThemselves(t *testing.T) {
	type row struct {
		value  int
		ratio  float64
		notify func()
	}
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 8), 1)
		p := newPipeline()
		rows := stages.Map(env.addSource(p), func(_ context.Context, value int) (row, error) { return row{value, math.NaN(), func() {}}, nil })
		save := env.newPartialSink(3, stream.Discard(errFailed))
		stages.AckSink(stages.Batch(rows, 8, time.Minute), func(ctx context.Context, batch []row) error {
			var values []int
			for _, r := range batch {
				values = append(values, r.value)
			}
			return save(ctx, values)
		})
		env.runUntilEmpty(p, 10*time.Minute)
		is.Equal(env.listDead(), nil)
		is.Equal(len(env.saved), 7) // none was saved twice
	})
}

func TestSinkThatModifiesMembersCanDiscardOne(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 8), 1)
		p, save := newPipeline(), env.newPartialSink(103, stream.Discard(errFailed))
		stages.AckSink(stages.Batch(env.addSource(p), 8, time.Minute), func(ctx context.Context, batch []int) error {
			for i := range batch {
				batch[i] += 100
			}
			return save(ctx, batch)
		})
		env.runUntilEmpty(p, 10*time.Minute)
		is.Equal(env.listDead(), nil)
		is.Equal(env.countSaved(), 7)
	})
}
