package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// maxWrites lets one large batch be inserted while another holds the stage's lock in the store.
	maxWrites = 2
	// largeBatchSize is the size at which a batch no longer waits for the previous write to end. While maxWrites are in progress it
	// grows further, so that more of its inputs share the read of a window.
	largeBatchSize = 2000
	// keyLinger is how long a batch waits for the records that the release of a key has started.
	keyLinger = 10 * time.Millisecond
	// leaveTimeout limits the call that removes a stopping replica's watermark, which would otherwise expire.
	leaveTimeout = time.Second
)

// storeWriter is the sink that writes a stage's inputs to the store. It does not wait to fill a batch: a batch is what
// arrives while the previous write is in progress.
type storeWriter struct {
	inputSet
	state  *durable.Stage
	health *broker.Health
	errors storeErrors

	batch      *writeBatch
	unsettled  []*writeBatch // those that have been started
	writeSlots chan struct{} // has one element for each write in progress
	writes     sync.WaitGroup
	watermark  int64 // of the inputs that have been read

	// storedWatermark is the replica's watermark over the inputs that have been stored, and reachedWatermark the last one of all replicas.
	storedWatermark, reachedWatermark atomic.Int64
	// hasInputEnded says that every input is stored, and no drain has cut the input short. onInputEnd is called then.
	hasInputEnded atomic.Bool
	onInputEnd    func()

	heldCount, duplicatesMetric, limitReachedMetric atomic.Int64
}

func newStoreWriter(c *config) *storeWriter {
	w := &storeWriter{
		inputSet: inputSet{config: c}, state: newDurableStage(c), health: broker.NewHealth(c.stage, 1), errors: storeErrors{stage: c.stage},
		batch: &writeBatch{}, writeSlots: make(chan struct{}, maxWrites), watermark: eventtime.Unknown,
	}
	w.storedWatermark.Store(eventtime.Unknown)
	w.reachedWatermark.Store(eventtime.Unknown)
	w.state.GetWatermark = w.storedWatermark.Load
	c.stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Holding = int(w.heldCount.Load())
		snapshot.Counters = map[string]int64{
			"duplicates": w.duplicatesMetric.Load(), "limit_reached": w.limitReachedMetric.Load(), "store_errors": w.errors.count.Load(),
		}
	})
	c.stage.Run(w.run)
	return w
}

func (w *storeWriter) addToBatch(input *durable.Input, handle operator.Handle, sources []*sourceState) {
	if len(w.batch.inputs) == 0 {
		w.batch.watermark = w.watermark
	}
	w.batch.addInput(&w.spec, input, handle, sources)
	w.heldCount.Add(1)
}

// releaseKey lets the next record of a Kafka key follow one that is in the batch, so that a key is not limited to one record
// in each transaction.
func (w *storeWriter) releaseKey(handle operator.Handle) {
	w.batch.hasReleasedKey = true
	if builtin.ReleaseKey(handle) && w.batch.lingerUntil == 0 {
		w.batch.lingerUntil = w.clock.Now + int64(keyLinger)
	}
}

func (w *storeWriter) run() {
	for {
		hasRead := w.readChunks()
		isEnded, lingerTime := w.areAllEnded(), time.Duration(w.batch.lingerUntil-w.clock.Now)
		inputCount, writeCount := len(w.batch.inputs), len(w.writeSlots)
		startsWrite := w.batch.isFull() || inputCount >= largeBatchSize && writeCount < maxWrites ||
			inputCount > 0 && (isEnded || !hasRead && lingerTime <= 0 && writeCount == 0)
		if hasSettled := w.removeSettled(); hasSettled || startsWrite || w.isTickDue() {
			w.updateWatermark(isEnded)
		}
		if startsWrite {
			w.startWrite()
		}
		switch {
		case isEnded:
			w.finishInput()
			return
		case hasRead:
		case lingerTime > 0:
			w.waitForInput(lingerTime)
		default:
			w.waitForInput(eventtime.SampleInterval) // even an idle source can become unhealthy
		}
	}
}

// removeSettled also restarts the silence of the batches' sources, which may have been waiting for them.
func (w *storeWriter) removeSettled() (hasRemoved bool) {
	w.unsettled = slices.DeleteFunc(w.unsettled, func(batch *writeBatch) bool {
		if !batch.isSettled() {
			return false
		}
		for _, source := range batch.sources {
			source.watermark.ResetSilence(&w.clock)
		}
		hasRemoved = true
		return true
	})
	return hasRemoved
}

func (w *storeWriter) updateWatermark(isEnded bool) {
	if w.watermark = w.computeWatermark(w.reachedWatermark.Load(), false); isEnded {
		w.watermark = eventtime.Unknown // until the last inputs are stored
	}
	watermark := w.watermark
	if len(w.batch.inputs) > 0 {
		w.batch.watermark = min(w.batch.watermark, watermark)
		watermark = w.batch.watermark
	}
	for _, batch := range w.unsettled {
		watermark = min(watermark, batch.watermark)
	}
	w.storedWatermark.Store(watermark)
}

// finishInput waits for the last writes. The replica then keeps no window open.
func (w *storeWriter) finishInput() {
	w.writes.Wait()
	w.storedWatermark.Store(eventtime.Idle)
	if !w.stage.IsDraining() {
		w.hasInputEnded.Store(true)
		w.onInputEnd()
		return
	}
	_, haltCtx := w.stage.GetContexts()
	ctx, cancel := context.WithTimeout(haltCtx, leaveTimeout)
	defer cancel()
	_, _ = w.state.Exchange(ctx, durable.ExchangeRequest{})
}

// startWrite blocks while maxWrites are in progress.
func (w *storeWriter) startWrite() {
	batch := w.batch
	batch.settled = make(chan struct{})
	w.writeSlots <- struct{}{}
	var predecessors []*writeBatch
	for _, earlier := range w.unsettled {
		if earlier.hasReleasedKey && !earlier.isSettled() && earlier.sharesKeyWith(batch) {
			predecessors = append(predecessors, earlier)
		}
	}
	w.batch, w.unsettled = &writeBatch{}, append(w.unsettled, batch)
	w.writes.Go(func() {
		for _, earlier := range predecessors {
			<-earlier.settled
		}
		w.writeUntilSettled(batch.inputList)
		w.heldCount.Add(-int64(len(batch.inputs)))
		close(batch.settled)
		<-w.writeSlots
		w.stage.Wake()
	})
}

// writeUntilSettled retries through an outage, which holds the inputs and so does not count against their messages.
func (w *storeWriter) writeUntilSettled(batch inputList) {
	drainCtx, haltCtx := w.stage.GetContexts()
	for failureCount := 1; len(batch.inputs) > 0; failureCount++ {
		duplicateCount, err := w.state.Write(haltCtx, batch.inputs)
		if errors.Is(err, durable.ErrTooManyPartners) {
			w.splitBatch(batch)
			return
		}
		if err = w.errors.classifyError(err); err == nil || haltCtx.Err() == nil {
			w.health.Record("writing inputs", err)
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
			batch, sleepCtx = w.releaseInputs(batch, w.stage.IsHalted() || stream.IsPermanent(err)), haltCtx
		}
		if len(batch.inputs) > 0 {
			_ = storeBackoff.Sleep(sleepCtx, failureCount)
		}
	}
}

// releaseInputs releases all inputs, or those that their brokers would redeliver, and returns the others.
func (w *storeWriter) releaseInputs(batch inputList, releasesAll bool) (remaining inputList) {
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
func (w *storeWriter) splitBatch(batch inputList) {
	if size := len(batch.inputs); size > 1 {
		w.writeUntilSettled(batch.sliceList(0, size/2))
		w.writeUntilSettled(batch.sliceList(size/2, size))
		return
	}
	w.limitReachedMetric.Add(1)
	w.stage.Finish(batch.handles[0], stream.Permanent(fmt.Errorf(
		"the input has more than %d partners, or more than %d bytes in its pairs: join by a more specific key, or within a shorter time",
		durable.MaxRecords, durable.MaxPairBytes)))
}
