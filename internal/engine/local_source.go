package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/ack"
)

// LocalSource is a source that cannot redeliver, such as a channel or a slice.
type LocalSource struct {
	Source
	// Handle is the handle of all its items.
	Handle ack.Local
}

// NewLocalSource makes stage a local source. isReplayable is true if reading a value does not take it from the user.
func NewLocalSource[T any](stage *Stage, isReplayable bool) (*LocalSource, *Edge[T]) {
	isBestEffort := BestEffortSetting.Get(&stage.Options, false)
	source := newLocalSource(stage, isReplayable, isBestEffort)
	stage.Source, source.localHandle, source.isReplayable = &source.Source, &source.Handle, isReplayable
	output := AddOutput[T](stage)
	output.Properties.FromLocal, output.Properties.InOrder = true, !isBestEffort
	return source, output
}

// NewLocalHandle returns the handle for items that stage creates without an input.
func NewLocalHandle(stage *Stage) *ack.Local { return &newLocalSource(stage, false, false).Handle }

func newLocalSource(stage *Stage, isReplayable, isBestEffort bool) *LocalSource {
	source := &LocalSource{Source: Source{stage: stage, isBestEffort: isBestEffort}}
	source.Handle = ack.NewLocal(!isReplayable && !isBestEffort, !isBestEffort, source.recordRelease)
	return source
}

// recordRelease reports items that were released. Outside a stop, they would otherwise be lost silently.
func (s *LocalSource) recordRelease(itemCount int) {
	if s.isBestEffort || s.stage.Lifecycle.has(canceledByDownstream) {
		return
	}
	s.MarkCutShort()
	pipeline := s.stage.Pipeline
	if !ack.CanRequeue(&s.Handle) {
		pipeline.unprocessedCount.Add(int64(itemCount))
	}
	if _, isStopping := pipeline.getTimeLeft(); !isStopping {
		FailStage(s.stage, fmt.Errorf("an item was released outside a shutdown, but %s does not support redelivery: "+
			"return nil or stream.Discard(err), or set stream.BestEffort()", s.stage.Kind))
	}
}

// MarkCutShort records that the source stopped before its end.
func (s *LocalSource) MarkCutShort() { s.isCutShort.Store(true) }

// WaitUntilOpen blocks while the source is paused, and reports whether it should read another value.
func (s *LocalSource) WaitUntilOpen() bool {
	return s.stage.Lifecycle.flags.Load() == 0 || s.waitForResume()
}

func (s *LocalSource) waitForResume() bool {
	for s.IsPaused() && !s.stage.Lifecycle.IsDraining() {
		s.stage.Activity.Wait(nil)
	}
	return !s.stage.Lifecycle.IsDraining()
}

// Receive takes a value from values, and reports false when the source should end.
func Receive[T any](source *LocalSource, values <-chan T) (value T, ok bool) {
	for activity := &source.stage.Activity; source.WaitUntilOpen(); {
		select {
		case value, ok = <-values:
			return value, ok
		default:
		}
		activity.MarkIdle()
		select {
		case value, ok = <-values:
			activity.MarkBusy()
			return value, ok
		case <-activity.inputSignal.tokens:
			activity.MarkBusy()
			activity.inputSignal.isPending.Store(false)
		}
	}
	source.MarkCutShort()
	return value, false
}

func isCutShort(stage *Stage) bool {
	source := stage.Source
	return source != nil && source.isCutShort.Load() && !source.isBestEffort && !stage.Lifecycle.has(canceledByDownstream)
}
