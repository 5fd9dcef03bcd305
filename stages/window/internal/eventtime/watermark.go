package eventtime

import (
	"slices"
	"strings"
	"time"
)

const (
	// BusyTimeout replaces a shorter idle timeout while some stage upstream is busy, perhaps with the source's items.
	BusyTimeout = 10 * time.Second

	// A silence is usual for a source if it is at most usualSilenceFactor times one that usualSilenceCount of its recent
	// silences have reached, and at most maxUsualSilence.
	usualSilenceFactor = 4
	usualSilenceCount  = 3
	maxUsualSilence    = 5 * time.Minute

	// partitionTimeout is how long a partition with a backlog may deliver nothing, although its source has caught up.
	partitionTimeout = time.Minute
)

// Clock is the time of the goroutine that reads a stage's inputs.
type Clock struct {
	Now int64 // on the wall clock
	// ReadTime is the total time for which the stage has been able to read. Silence is measured on it, so backpressure is none.
	ReadTime int64
}

// Tick is what a stage knows when it updates its watermark.
type Tick struct {
	Clock
	IdleTimeout    time.Duration
	IsUpstreamIdle func() bool
	// IsSampleFull ends all samples before [SampleInterval] has passed.
	IsSampleFull bool
	// Reached is the last watermark of the whole stage, across its sources and replicas.
	Reached int64
}

// Source explains why a source delivers nothing.
type Source interface {
	IsSlice() bool
	HasEnded() bool
	IsBlocked() bool
}

// Watermark is the event time up to which the items of one source are complete on one input. A stage's watermark is the
// minimum of these.
type Watermark struct {
	Source Source
	// ListBacklog is nil unless the source has partitions. It returns the next offset of each that has a backlog.
	ListBacklog func() map[string]int64

	estimator    estimator
	silentSince  int64     // in read time
	silences     [16]int64 // the most recent ones that exceeded SampleInterval, in a ring
	silenceCount int
	usualSilence int64
	partitions   map[string]*partition
	lastTickAt   int64 // in read time
}

type partition struct {
	estimator   estimator
	offset      int64
	silentSince int64 // in read time
	// bypassTime is how long the offset has been advancing since the last item. Those records have gone to another input.
	bypassTime int64
	hasBacklog bool
}

// Observe records an item of the source.
func (w *Watermark) Observe(eventTime int64, clock *Clock) {
	if !w.estimator.isSampling {
		w.recordSilence(clock.ReadTime - w.silentSince)
		w.estimator.startSample(eventTime, clock.Now)
	}
	w.silentSince = clock.ReadTime
	w.estimator.addToSample(eventTime)
}

// ObservePartition follows Observe for an item of the named partition.
func (w *Watermark) ObservePartition(name string, eventTime int64, clock *Clock) {
	p := w.getPartition(name)
	if !p.estimator.isSampling {
		p.estimator.startSample(eventTime, clock.Now)
	}
	p.silentSince, p.bypassTime = clock.ReadTime, 0
	p.estimator.addToSample(eventTime)
}

// ResetSilence records that the source could not have delivered anything until now.
func (w *Watermark) ResetSilence(clock *Clock) { w.silentSince = clock.ReadTime }

func (w *Watermark) recordSilence(silence int64) {
	if silence < int64(SampleInterval) || !w.estimator.hasSample {
		return
	}
	w.silences[w.silenceCount%len(w.silences)] = silence
	w.silenceCount++
	sorted := w.silences
	slices.Sort(sorted[:])
	w.usualSilence = usualSilenceFactor * min(sorted[len(sorted)-usualSilenceCount], int64(maxUsualSilence/usualSilenceFactor))
}

func (w *Watermark) getPartition(name string) *partition {
	p := w.partitions[name]
	if p == nil {
		if w.partitions == nil {
			w.partitions = map[string]*partition{}
		}
		p = &partition{}
		w.partitions[strings.Clone(name)] = p // name may be part of a much larger string
	}
	return p
}

// Advance returns the watermark, which is at most tick.Now unless it is [Idle].
func (w *Watermark) Advance(tick *Tick) int64 {
	watermark := w.advanceSource(tick)
	if w.ListBacklog != nil && !w.Source.HasEnded() {
		watermark = min(watermark, w.advancePartitions(tick, watermark >= tick.Now-int64(partitionTimeout)))
	}
	w.lastTickAt = tick.ReadTime
	return watermark
}

func (w *Watermark) advanceSource(tick *Tick) int64 {
	if tick.IsSampleFull && !w.estimator.isSampling && w.Source.HasEnded() {
		return Idle // a whole sample of other sources' items has followed its last one
	}
	estimate, silence := w.estimator.advance(tick), tick.ReadTime-w.silentSince
	if silence < int64(tick.IdleTimeout) {
		return estimate
	}
	hasEnded := w.Source.HasEnded()
	switch {
	case !hasEnded && (w.Source.IsSlice() || w.Source.IsBlocked()):
		w.ResetSilence(&tick.Clock)
		return estimate
	case silence < int64(BusyTimeout) && !tick.IsUpstreamIdle():
		return estimate
	case !hasEnded && silence < w.usualSilence:
		// The next item is expected to be at most twice as old as the last, so a sparse but punctual source delays no window.
		return max(estimate, tick.Now-int64(tick.IdleTimeout)-2*min(w.estimator.lag, tick.Now/2))
	}
	w.estimator.checkpointAt = 0
	return Idle
}

// advancePartitions returns the minimum over the partitions that have a backlog.
func (w *Watermark) advancePartitions(tick *Tick, isSourceCaughtUp bool) int64 {
	backlog, watermark := w.ListBacklog(), Idle
	for name := range backlog {
		w.getPartition(name)
	}
	for name, p := range w.partitions {
		estimate := p.estimator.advance(tick)
		offset, hasBacklog := backlog[name]
		if !p.hasBacklog {
			p.silentSince = tick.ReadTime
		} else if hasBacklog && offset != p.offset {
			p.bypassTime += min(tick.ReadTime-w.lastTickAt, int64(SampleInterval))
		}
		p.offset, p.hasBacklog = offset, hasBacklog
		// A backlog may consist of transaction markers, which are never delivered.
		silence := time.Duration(tick.ReadTime - p.silentSince)
		hasTimedOut := silence >= maxStallTimeout || silence >= partitionTimeout && isSourceCaughtUp
		if hasBacklog && !hasTimedOut && p.bypassTime < int64(BusyTimeout) {
			watermark = min(watermark, estimate)
		}
	}
	return watermark
}
