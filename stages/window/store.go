package window

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// In a store, a window stage is three stages of the pipeline: a storeWriter, which is a sink; a source of claims, whose
// driver is a resultDriver; and a builder, which gives each its value. This file connects them to the user's types.

const maxNameBytes = 200

// storeBackoff spaces the retries of a call to the store.
var storeBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 5 * time.Second}

func foldInStore[K comparable, T, A, V any](c *config, input *keyedInput[K, T], f fold[T, A, V]) stream.Stream[Result[K, V]] {
	writer := newStoreWriter(c)
	types := &writer.state.Types
	keyCodec, valueCodec := readCodec[K](c.stage, true, &types.Key), readCodec[T](c.stage, false, &types.Values[0])
	writer.addEncodedInput(input, keyCodec, valueCodec)
	maxMembers := math.MaxInt
	if f.keepsMembers {
		maxMembers = maxMembersSetting.Get(c.stage, defaultMaxMembers)
		c.stage.Describe("max_members", maxMembers)
	}
	aggregator := &durable.Aggregator{
		New: func() durable.Accumulator { return new(countedAccumulator[A]) },
		Add: func(accumulator durable.Accumulator, eventTime int64, data []byte) error {
			counted := accumulator.(*countedAccumulator[A])
			if counted.addCount++; counted.addCount > maxMembers {
				writer.limitReachedMetric.Add(1)
				return fmt.Errorf("the window has more than %d members: raise window.MaxMembers, or use window.Aggregate", maxMembers)
			}
			value, err := valueCodec.Decode(data)
			if err == nil {
				f.add(&counted.value, value, eventTime)
			}
			return err
		},
	}
	writer.state.CachesAccumulators = f.readCodec != nil && enableCache(c.stage, f, aggregator)
	return addResultStages(writer, aggregator, keyCodec, func(_ *durable.Claim, accumulator durable.Accumulator) (value V, _ error) {
		if accumulator != nil {
			value = f.finish(accumulator.(*countedAccumulator[A]).value)
		}
		return value, nil
	})
}

// countedAccumulator lets a limit apply to an accumulator that grows with each member.
type countedAccumulator[A any] struct {
	value    A
	addCount int
}

func enableCache[T, A, V any](stage *operator.Stage, f fold[T, A, V], aggregator *durable.Aggregator) (isEnabled bool) {
	accumulatorCodec, err := f.readCodec(stage)
	isEnabled = f.merge != nil && err == nil
	if stage.Describe("caches_accumulators", isEnabled); f.merge != nil && err != nil {
		stage.GetLogger().Warn("accumulators are not cached, so each result folds all its members: change their type, or pass window.Codec", "reason", err.Error())
	}
	if isEnabled {
		aggregator.Merge = func(accumulator, other durable.Accumulator) {
			f.merge(&accumulator.(*countedAccumulator[A]).value, other.(*countedAccumulator[A]).value)
		}
		aggregator.Encode = func(accumulator durable.Accumulator) ([]byte, error) {
			return accumulatorCodec.EncodeChecked(accumulator.(*countedAccumulator[A]).value, maxValueBytes)
		}
		aggregator.Decode = func(data []byte) (durable.Accumulator, error) {
			value, err := accumulatorCodec.Decode(data)
			return &countedAccumulator[A]{value: value}, err
		}
		aggregator.GetVersion = sync.OnceValue(func() uint64 { return codec.ComputeCodeVersion(f.userFunctions...) })
	}
	return isEnabled
}

func joinInStore[K comparable, L, R any](c *config, left *keyedInput[K, L], right *keyedInput[K, R]) stream.Stream[Result[K, Pair[L, R]]] {
	writer := newStoreWriter(c)
	types := &writer.state.Types
	keyCodec := readCodec[K](c.stage, true, &types.Key)
	leftCodec, rightCodec := readCodec[L](c.stage, false, &types.Values[0]), readCodec[R](c.stage, false, &types.Values[1])
	writer.addEncodedInput(left, keyCodec, leftCodec)
	writer.addEncodedInput(right, keyCodec, rightCodec)
	return addResultStages(writer, &durable.Aggregator{}, keyCodec, func(claim *durable.Claim, _ durable.Accumulator) (Pair[L, R], error) {
		leftValue, leftErr := decodeSide(leftCodec, claim, 0)
		rightValue, rightErr := decodeSide(rightCodec, claim, 1)
		return Pair[L, R]{leftValue, rightValue}, cmp.Or(leftErr, rightErr)
	})
}

func decodeSide[T any](valueCodec codec.Codec[T], claim *durable.Claim, side int) (*T, error) {
	if !claim.HasValue[side] {
		return nil, nil
	}
	value, err := valueCodec.Decode(claim.Values[side])
	return &value, err
}

func newDurableStage(c *config) *durable.Stage {
	info, isNamed := c.stage.GetInfo()
	if !isNamed {
		c.stage.AddBuildErrors(errors.New("window.InStore keeps the state under the stage's name: pass stream.Name, with the same name in every replica"))
	} else if len(info.Stage) > maxNameBytes || !utf8.ValidString(info.Stage) || strings.ContainsRune(info.Stage, 0) {
		c.stage.AddBuildErrors(fmt.Errorf("the name of a stage in a store must be at most %d bytes of UTF-8 without NUL: pass another stream.Name", maxNameBytes))
	}
	retention := retentionSetting.Get(c.stage, defaultRetention)
	c.stage.Describe("mode", "store")
	c.stage.Describe("retention", retention)
	return &durable.Stage{
		Store: c.store, Name: info.Stage, Spec: c.spec, Grace: c.grace, Retention: retention,
		IdleTimeout: c.idleTimeout, EarlyInterval: c.earlyInterval, Replica: rand.Text(),
	}
}

// storeErrors counts the failed calls of one stage to the store.
type storeErrors struct {
	stage *operator.Stage
	count atomic.Int64
}

// classifyError counts err. If no retry can succeed, it drains the pipeline and marks err as permanent.
func (e *storeErrors) classifyError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	e.count.Add(1)
	if errors.Is(err, durable.ErrIncompatibleState) || errors.Is(err, storage.ErrMisconfigured) {
		e.stage.DrainWithError(err)
		return stream.Permanent(err)
	}
	return err
}
