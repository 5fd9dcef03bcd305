package window

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	maxKeyBytes   = 64 << 10
	maxValueBytes = 4 << 20

	maxBatchSize  = 2000
	maxBatchBytes = 8 << 20
	// maxWrites lets one full batch be inserted while another holds the stage's lock in the store.
	maxWrites = 2
)

// writeBatch is inputs with their handles, at the same indexes.
type writeBatch struct {
	inputs  []*durable.Input
	handles []operator.Handle
}

func (b writeBatch) sliceBatch(from, to int) writeBatch {
	return writeBatch{b.inputs[from:to], b.handles[from:to]}
}

// storeWriter is the sink that writes a stage's inputs to the store. It never waits to fill a batch: a batch is what
// arrives while the previous write is in progress.
type storeWriter struct {
	inputSet
	state      *durable.Stage
	health     *storeHealth
	batchLimit int

	batch       writeBatch
	batchBytes  int
	batchCounts [2]int64      // by side
	writeSlots  chan struct{} // has one element for each write in progress
	writes      sync.WaitGroup

	// The result source reads these, and sets onInputEnd.
	activeInputs  atomic.Uint32
	hasInputEnded atomic.Bool // every input is stored, and no drain has cut the input short
	onInputEnd    func()

	heldCounts [2]atomic.Int64 // the inputs that are not yet settled, by side

	duplicatesMetric, limitReachedMetric atomic.Int64
}

func newStoreWriter(c *config) *storeWriter {
	w := &storeWriter{
		inputSet: inputSet{config: c}, state: newDurableStage(c), health: newStoreHealth(c.stage),
		batchLimit: min(maxBatchSize, durable.MaxRecords/c.spec.GetMaxOverlap()), writeSlots: make(chan struct{}, maxWrites),
	}
	c.stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Holding = int(w.heldCounts[0].Load() + w.heldCounts[1].Load())
		snapshot.Counters = map[string]int64{
			"duplicates": w.duplicatesMetric.Load(), "limit_reached": w.limitReachedMetric.Load(), "store_errors": w.health.errorCount.Load(),
		}
	})
	c.stage.Run(w.run)
	return w
}

func (w *storeWriter) addEncodedInput[K comparable, T any](input *keyedInput[K, T], keyCodec codec.Codec[K], valueCodec codec.Codec[T]) {
	getID := getIDSetting[T]().Get(w.stage, nil)
	if properties := w.stage.GetProperties(); getID == nil && (properties.FromLocal || properties.CardinalityChanged) {
		w.stage.AddBuildErrors(fmt.Errorf("a store recognizes duplicates by their message IDs, but here an input is not exactly one message, "+
			"because of a local source, FlatMap, Tee, Batch or Via: pass window.IdentifyBy with a func(%v) string", reflect.TypeFor[T]()))
	}
	w.activeInputs.Or(1 << input.side)

	var handle operator.Handle
	addValue := func(value T) error {
		eventTime, err := w.convertEventTime(input.getTime(value))
		if err != nil {
			return err
		}
		key, err := encodeChecked("key", keyCodec, input.getKey(value), maxKeyBytes)
		if err != nil {
			return err
		}
		data, err := encodeChecked("value", valueCodec, value, maxValueBytes)
		if err != nil {
			return err
		}
		id, err := identifyInput(value, handle, getID)
		if err != nil {
			return err
		}
		w.batch.inputs = append(w.batch.inputs, w.state.NewInput(input.side, key, []byte(id), eventTime, data))
		w.batch.handles = append(w.batch.handles, handle)
		w.batchBytes += len(key)*w.spec.GetMaxOverlap() + len(data)
		w.batchCounts[input.side]++
		w.heldCounts[input.side].Add(1)
		return nil
	}
	w.addInput(input.Input, func(item *operator.Item[T]) bool {
		handle = item.Handle
		if err, _ := operator.Apply(w.stage, item, addValue); err != nil {
			w.stage.Finish(handle, err)
		}
		return !w.isBatchFull()
	})
}

// encodeChecked also decodes the encoding, since a member that cannot be decoded would fail its whole window.
func encodeChecked[T any](name string, c codec.Codec[T], value T, maxBytes int) ([]byte, error) {
	data, err := c.Encode(value)
	if err == nil && len(data) > maxBytes {
		err = fmt.Errorf("its encoding has %d bytes, and the limit is %d", len(data), maxBytes)
	}
	if err == nil {
		_, err = c.Decode(data)
	}
	if err != nil {
		return nil, stream.Permanent(fmt.Errorf("the %s cannot be stored: %w", name, err))
	}
	return data, nil
}

func identifyInput[T any](value T, handle operator.Handle, getID func(T) string) (string, error) {
	if getID != nil {
		if id := getID(value); id != "" {
			return id, nil
		}
		return "", stream.Permanent(errors.New("the function of window.IdentifyBy returned an empty ID, which would make unrelated inputs duplicates"))
	}
	origin := operator.GetOrigin(handle)
	if origin.MessageID == "" {
		return "", stream.Fatal(errors.New("the source gives its messages no IDs, so a store cannot recognize duplicates: pass window.IdentifyBy"))
	}
	return origin.Address + "\x00" + origin.MessageID, nil
}

func (w *storeWriter) isBatchFull() bool {
	return len(w.batch.inputs) >= w.batchLimit || w.batchBytes >= maxBatchBytes
}

func (w *storeWriter) run() {
	for {
		hasRead := w.readChunks()
		isEnded := w.areAllEnded()
		_, active := w.listInputs(eventtime.IdleTimeout)
		w.activeInputs.Store(uint32(active))
		if w.isBatchFull() || len(w.batch.inputs) > 0 && (isEnded || !hasRead && len(w.writeSlots) == 0) {
			w.startWrite()
		}
		if isEnded {
			w.writes.Wait()
			w.hasInputEnded.Store(!w.stage.IsDraining())
			w.onInputEnd()
			return
		}
		if !hasRead {
			w.waitForInputOrWrite(active != 0)
		}
	}
}

// waitForInputOrWrite is waitForInput, but an input with items that are not yet stored does not become idle, since its source
// may be waiting for them.
func (w *storeWriter) waitForInputOrWrite(needsTimer bool) {
	heldCounts := [2]int64{w.heldCounts[0].Load(), w.heldCounts[1].Load()}
	w.waitForInput(needsTimer)
	for side, input := range w.inputs {
		if heldCounts[side] > 0 {
			input.emptyTime = 0
		}
	}
}

// startWrite blocks while maxWrites are in progress.
func (w *storeWriter) startWrite() {
	batch, counts := w.batch, w.batchCounts
	w.batch, w.batchBytes, w.batchCounts = writeBatch{}, 0, [2]int64{}
	w.writeSlots <- struct{}{}
	w.writes.Go(func() {
		w.writeUntilSettled(batch)
		for side, count := range counts {
			w.heldCounts[side].Add(-count)
		}
		<-w.writeSlots
		w.stage.Wake()
	})
}

// writeUntilSettled retries through an outage, which holds the inputs and so does not count against their messages.
func (w *storeWriter) writeUntilSettled(batch writeBatch) {
	drainCtx, haltCtx := w.stage.GetContexts()
	for failureCount := 1; len(batch.inputs) > 0; failureCount++ {
		duplicateCount, err := w.state.Write(haltCtx, batch.inputs)
		if errors.Is(err, durable.ErrTooManyPartners) {
			w.splitBatch(batch)
			return
		}
		if err == nil || haltCtx.Err() == nil {
			w.health.recordCall(err)
		}
		if err == nil {
			w.duplicatesMetric.Add(int64(duplicateCount))
			for _, handle := range batch.handles {
				w.stage.Finish(handle, nil)
			}
			return
		}
		sleepCtx := drainCtx
		if w.stage.IsDraining() {
			batch, sleepCtx = w.releaseInputs(batch, w.stage.IsHalted() || errors.Is(err, durable.ErrIncompatibleState)), haltCtx
		}
		if len(batch.inputs) > 0 {
			_ = storeBackoff.Sleep(sleepCtx, failureCount)
		}
	}
}

// releaseInputs releases all inputs, or those that their brokers would redeliver, and returns the others.
func (w *storeWriter) releaseInputs(batch writeBatch, releasesAll bool) (remaining writeBatch) {
	for i, handle := range slices.Backward(batch.handles) {
		if releasesAll || operator.GetOrigin(handle).CanRequeue {
			w.stage.Release(handle)
		} else {
			remaining.inputs, remaining.handles = append(remaining.inputs, batch.inputs[i]), append(remaining.handles, handle)
		}
	}
	return remaining
}

// splitBatch writes a join's batch in halves, down to the one input that has too many partners.
func (w *storeWriter) splitBatch(batch writeBatch) {
	if size := len(batch.inputs); size > 1 {
		w.writeUntilSettled(batch.sliceBatch(0, size/2))
		w.writeUntilSettled(batch.sliceBatch(size/2, size))
		return
	}
	w.limitReachedMetric.Add(1)
	w.stage.Finish(batch.handles[0], stream.Permanent(fmt.Errorf(
		"the input has more than %d partners, or more than %d bytes in its pairs: join by a more specific key, or within a shorter time",
		durable.MaxRecords, durable.MaxPairBytes)))
}
