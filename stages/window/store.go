package window

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// In a store, a window stage is two stages of the pipeline: a storeWriter, which is a sink, and a resultSource, which is a
// broker. This file connects them to the user's types.

const maxNameBytes = 200

// storeBackoff spaces the retries of a call to the store.
var storeBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 5 * time.Second}

// valueBuilder computes the value of one claimed result.
type valueBuilder[V any] struct {
	addMember  func(eventTime int64, data []byte) error
	buildValue func() (V, error)
}

func foldInStore[K comparable, T, A, V any](c *config, input *keyedInput[K, T], f fold[T, A, V]) stream.Stream[Result[K, V]] {
	writer, keyCodec, valueCodec := newStoreWriter(c), readCodec[K](c.stage, true), readCodec[T](c.stage, false)
	writer.addEncodedInput(input, keyCodec, valueCodec)
	var maxMembers int
	if f.keepsMembers {
		maxMembers = maxMembersSetting.Get(c.stage, defaultMaxMembers)
		c.stage.Describe("max_members", maxMembers)
	}
	return addResultSource(writer, keyCodec, func(claim *durable.Claim) valueBuilder[V] {
		var accumulator A
		var memberCount int
		return valueBuilder[V]{
			addMember: func(eventTime int64, data []byte) error {
				if memberCount++; f.keepsMembers && memberCount > maxMembers {
					writer.limitReachedMetric.Add(1)
					return fmt.Errorf("the window has more than %d members: raise window.MaxMembers, or use window.Aggregate", maxMembers)
				}
				value, err := valueCodec.Decode(data)
				if err == nil {
					f.add(&accumulator, value, eventTime)
				}
				return err
			},
			buildValue: func() (value V, err error) {
				if !claim.IsRetraction {
					value = f.finish(accumulator)
				}
				return value, nil
			},
		}
	})
}

func joinInStore[K comparable, L, R any](c *config, left *keyedInput[K, L], right *keyedInput[K, R]) stream.Stream[Result[K, Pair[L, R]]] {
	writer, keyCodec := newStoreWriter(c), readCodec[K](c.stage, true)
	leftCodec, rightCodec := readCodec[L](c.stage, false), readCodec[R](c.stage, false)
	writer.addEncodedInput(left, keyCodec, leftCodec)
	writer.addEncodedInput(right, keyCodec, rightCodec)
	return addResultSource(writer, keyCodec, func(claim *durable.Claim) valueBuilder[Pair[L, R]] {
		return valueBuilder[Pair[L, R]]{buildValue: func() (Pair[L, R], error) {
			leftValue, leftErr := decodeSide(leftCodec, claim, 0)
			rightValue, rightErr := decodeSide(rightCodec, claim, 1)
			return Pair[L, R]{leftValue, rightValue}, cmp.Or(leftErr, rightErr)
		}}
	})
}

func decodeSide[T any](valueCodec codec.Codec[T], claim *durable.Claim, side int) (*T, error) {
	if !claim.HasValue[side] {
		return nil, nil
	}
	value, err := valueCodec.Decode(claim.Values[side])
	return &value, err
}

func readCodec[T any](stage *operator.Stage, isKey bool) codec.Codec[T] {
	if given := getCodecSetting[T]().Get(stage, codec.Codec[T]{}); given.Encode != nil {
		return given
	}
	defaultCodec, err := codec.NewDefault[T](isKey)
	if err != nil {
		stage.AddBuildErrors(fmt.Errorf("a store cannot keep this type as JSON: %w: change the type, or pass window.Codec", err))
	}
	return defaultCodec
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
	return &durable.Stage{Store: c.store, Name: info.Stage, Spec: c.spec, Grace: c.grace, Retention: retention}
}

// storeHealth records the results of one stage's calls to the store. It logs the start and the end of an outage.
type storeHealth struct {
	stage      *operator.Stage
	errorCount atomic.Int64

	mu      sync.Mutex
	lastErr error
}

func newStoreHealth(stage *operator.Stage) *storeHealth {
	h := &storeHealth{stage: stage}
	stage.AddHealthCheck(func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.lastErr
	})
	return h
}

// recordCall records the result of a call, and drains the pipeline if no retry can succeed.
func (h *storeHealth) recordCall(err error) {
	if err != nil {
		h.errorCount.Add(1)
		err = fmt.Errorf("the window store failed: %w", err)
	}
	h.mu.Lock()
	wasHealthy := h.lastErr == nil
	h.lastErr = err
	h.mu.Unlock()
	switch {
	case errors.Is(err, durable.ErrIncompatibleState):
		h.stage.DrainWithError(err)
	case err != nil && wasHealthy:
		h.stage.GetLogger().Error("the window store is unavailable, so its calls are retried", "error", err.Error())
	case err == nil && !wasHealthy:
		h.stage.GetLogger().Info("the window store is available again")
	}
}
