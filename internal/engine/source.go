package engine

import (
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/wakeup"
)

// Source is the state that every kind of source has: whether it is paused, and what it expects to emit.
type Source struct {
	// IsOpaque is true if the source waits inside user code, where the runtime cannot see that it is idle.
	IsOpaque bool
	// MessageType is the type of a broker's messages.
	MessageType reflect.Type
	// ListBacklog is nil unless the source reads a partitioned log. Package broker documents it.
	ListBacklog func() map[string]int64

	localHandle  *ack.Local // nil for a broker
	isReplayable bool
	stage        *Stage
	isBestEffort bool
	isCutShort   atomic.Bool // a stop kept some of a local source's values from being processed
	changed      chan struct{}

	waitingCount    atomic.Int64
	refillThreshold atomic.Int64
	expectsMessages atomic.Bool

	mu             sync.Mutex
	isPausedByUser bool
	pauseReasons   map[string]int // from PauseSources, with their counts
}

// NewBrokerSource makes stage the source of a broker's messages.
func NewBrokerSource(stage *Stage) *Source {
	stage.Source = &Source{stage: stage, changed: make(chan struct{}, 1)}
	stage.Source.expectsMessages.Store(true)
	return stage.Source
}

// IsPaused reports whether the source must not emit.
func (s *Source) IsPaused() bool { return s.stage.Lifecycle.has(paused) }

// GetChanged returns the channel on which Notify signals.
func (s *Source) GetChanged() <-chan struct{} { return s.changed }

// Notify tells a broker to read its demand again.
func (s *Source) Notify() { wakeup.Send(s.changed) }

// AddWaiting changes the number of messages that wait for a stage.
func (s *Source) AddWaiting(delta int64) {
	if count := s.waitingCount.Add(delta); delta < 0 && count < s.refillThreshold.Load() {
		s.Notify()
	}
}

// CountWaiting returns the number of messages that wait for a stage. It excludes those that are being processed, are
// in an open batch, or are queued behind their keys.
func (s *Source) CountWaiting() int { return int(s.waitingCount.Load()) }

// MarkActive records that the source may emit soon, until the next SetFlow.
func (s *Source) MarkActive() {
	s.expectsMessages.Store(true)
	s.stage.Activity.version.Add(1)
}

// SetFlow publishes what the broker will do next. It will request more messages when fewer than refillThreshold
// wait, and isIdle says that it expects none until then.
func (s *Source) SetFlow(refillThreshold int, isIdle bool) {
	if !isIdle {
		s.MarkActive()
	}
	s.refillThreshold.Store(int64(refillThreshold))
	if s.CountWaiting() < refillThreshold {
		s.Notify()
	}
	if isIdle {
		s.expectsMessages.Store(false)
		s.stage.Activity.notifyMonitors(true)
	}
}

func (s *Source) isActive() bool {
	return s.expectsMessages.Load() || s.waitingCount.Load() < s.refillThreshold.Load()
}

// SetPaused pauses or resumes the sources that feed stage, or stage itself if it is a source.
func SetPaused(stage *Stage, isPaused bool) {
	updateSources(stage, func(source *Source) { source.isPausedByUser = isPaused })
}

// PauseSources pauses the sources that feed stage until resume is called, independently of SetPaused.
func PauseSources(stage *Stage, reason string) (resume func()) {
	updateSources(stage, func(source *Source) {
		if source.pauseReasons == nil {
			source.pauseReasons = map[string]int{}
		}
		source.pauseReasons[reason]++
	})
	return func() {
		updateSources(stage, func(source *Source) {
			if source.pauseReasons[reason]--; source.pauseReasons[reason] == 0 {
				delete(source.pauseReasons, reason)
			}
		})
	}
}

func updateSources(last *Stage, update func(*Source)) {
	for _, stage := range append(listControlled(last), last) {
		source := stage.Source
		if source == nil {
			continue
		}
		source.mu.Lock()
		update(source)
		if source.isPausedByUser || len(source.pauseReasons) > 0 {
			stage.Lifecycle.flags.Or(paused)
		} else {
			stage.Lifecycle.flags.And(^paused)
		}
		source.mu.Unlock()
		stage.Activity.Wake()
		source.Notify()
	}
}

func (s *Source) getPauseReason() (reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isPausedByUser {
		return "Stream.Pause was called"
	}
	for candidate := range s.pauseReasons {
		reason = max(reason, candidate) // any one, but always the same
	}
	return reason
}
