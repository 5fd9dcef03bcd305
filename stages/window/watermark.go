package window

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream/operator"
)

// tickInterval is the shortest time between two updates of a watermark, unless a sample fills or a batch is written.
const tickInterval = 100 * time.Millisecond

// sourceState is one source of one input.
type sourceState struct {
	builtin.UpstreamSource
	watermark eventtime.Watermark
}

func newSourceStates(sources []builtin.UpstreamSource) (states []*sourceState) {
	for _, source := range sources {
		states = append(states, &sourceState{source, eventtime.Watermark{Source: source, ListBacklog: source.GetBacklogFunc()}})
	}
	return states
}

func (s *sourceState) isPartitioned() bool { return s.watermark.ListBacklog != nil }

// findSources returns the source of handle's item, or all sources if it may be derived from several.
func (in *inputState) findSources(handle operator.Handle) []*sourceState {
	if len(in.sources) > 1 {
		if index := slices.IndexFunc(in.sources, func(s *sourceState) bool { return s.IsOriginOf(handle) }); index >= 0 {
			return in.sources[index : index+1]
		}
	}
	return in.sources
}

// observeInput records the event time of an item that the stage holds. weight is added to the size of the sample.
func (s *inputSet) observeInput(side int, handle operator.Handle, eventTime int64, weight int) {
	s.sampleSize += weight
	for _, source := range s.inputs[side].findSources(handle) {
		if source.watermark.Observe(eventTime, &s.clock); source.isPartitioned() {
			if partition, _, ok := strings.CutLast(operator.GetOrigin(handle).MessageID, "/"); ok {
				source.watermark.ObservePartition(partition, eventTime, &s.clock)
			}
		}
	}
}

func (s *inputSet) isTickDue() bool { return s.clock.Now >= s.nextTickAt }

// computeWatermark returns the minimum over the sources of the inputs that have not ended. reached is the last watermark of
// the whole stage.
func (s *inputSet) computeWatermark(reached int64, isSampleFull bool) int64 {
	s.nextTickAt = s.clock.Now + int64(tickInterval)
	if isSampleFull || s.clock.Now-s.sampleStart >= int64(eventtime.SampleInterval) {
		s.sampleSize, s.sampleStart = 0, s.clock.Now
	}
	tick := eventtime.Tick{Clock: s.clock, IdleTimeout: s.idleTimeout, IsUpstreamIdle: s.stage.IsUpstreamIdle, IsSampleFull: isSampleFull, Reached: reached}
	watermark := eventtime.Idle
	for _, input := range s.inputs {
		if !input.isEnded() {
			watermark = min(watermark, input.computeWatermark(&tick))
		}
	}
	return watermark
}

func (in *inputState) computeWatermark(tick *eventtime.Tick) int64 {
	watermark, areAllSlices := eventtime.Idle, true
	for _, source := range in.sources {
		watermark, areAllSlices = min(watermark, source.watermark.Advance(tick)), areAllSlices && source.IsSlice()
	}
	if watermark == eventtime.Idle && areAllSlices {
		return eventtime.Unknown // their last values are in a stage after they were merged
	}
	return watermark
}
