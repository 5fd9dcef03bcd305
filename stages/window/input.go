package window

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// minEventSeconds is the start of the year 1800, in Unix time. With maxDuration it rules out overflows.
	minEventSeconds = -5_364_662_400
	// starvationTimeout is how long an input must be empty before a stage concludes that upstream waits for it.
	starvationTimeout = 50 * time.Millisecond
)

// keyedInput is an input with the functions that give each value its key and event time.
type keyedInput[K comparable, T any] struct {
	*operator.Input[T]
	side    int // 1 for a join's right input, and otherwise 0
	getKey  func(T) K
	getTime func(T) time.Time
}

func newKeyedInput[K comparable, T any](stage *operator.Stage, input *operator.Input[T], side int, getKey func(T) K, getTime func(T) time.Time) *keyedInput[K, T] {
	stage.AddBuildErrors(argument.RequireNonNil("key function", getKey != nil), argument.RequireNonNil("time function", getTime != nil))
	return &keyedInput[K, T]{input, side, getKey, getTime}
}

// inputSet is the one or two inputs of a stage, with the clock of the goroutine that reads them.
type inputSet struct {
	*config
	inputs []*inputState
	// clock is read once for each chunk of items.
	clock eventtime.Clock
	// maxEventSeconds is now plus the maximum clock skew, in whole seconds.
	maxEventSeconds int64
	hasJustRead     bool
	nextTickAt      int64 // when the watermark is updated next
	sampleSize      int   // the weight of the inputs since the last full sample, or since sampleStart
	sampleStart     int64
}

type inputState struct {
	readChunk func() (hasRead bool)
	isEnded   func() bool
	// emptyTime is how long the input has had no item. Time under backpressure is not part of it.
	emptyTime time.Duration
	sources   []*sourceState
}

// addInput has handle called for each item of input. A chunk ends early when handle returns false.
func (s *inputSet) addInput[T any](input *operator.Input[T], handle func(*operator.Item[T]) (canContinue bool)) *inputState {
	state := &inputState{isEnded: input.IsEnded, sources: newSourceStates(builtin.ListSources(input)), readChunk: func() (hasRead bool) {
		for item := input.Poll(); item != nil; item = input.Poll() {
			if hasRead = true; !handle(item) || !input.HasBuffered() {
				break
			}
		}
		return hasRead
	}}
	s.inputs = append(s.inputs, state)
	return state
}

func (s *inputSet) readClock() {
	now := time.Now()
	s.clock.Now, s.maxEventSeconds = now.UnixNano(), now.Add(s.maxClockSkew).Unix()
}

// readChunks reads the items that arrived together on each input.
func (s *inputSet) readChunks() (hasRead bool) {
	previous := s.clock.Now
	s.readClock()
	var elapsed time.Duration
	if s.hasJustRead {
		// One source can be silent while another keeps the stage from waiting. More than starvationTimeout between two chunks
		// means that the stage was blocked on its output.
		elapsed = min(time.Duration(s.clock.Now-previous), starvationTimeout)
		s.clock.ReadTime += int64(elapsed)
	}
	for _, input := range s.inputs {
		if input.emptyTime += elapsed; input.readChunk() {
			hasRead, input.emptyTime = true, 0
		}
	}
	s.hasJustRead = hasRead
	return hasRead
}

func (s *inputSet) areAllEnded() bool {
	for _, input := range s.inputs {
		if !input.isEnded() {
			return false
		}
	}
	return true
}

// waitForInput waits after readChunks has found nothing. A positive timeout limits the wait, which is then also shorter if an
// input has only just become empty.
func (s *inputSet) waitForInput(timeout time.Duration) {
	start := time.Now()
	var deadline time.Time
	if timeout > 0 {
		for _, input := range s.inputs {
			timeout = min(timeout, max(input.emptyTime, starvationTimeout))
		}
		deadline = start.Add(timeout)
	}
	s.stage.Wait(deadline)
	elapsed := time.Since(start)
	s.clock.ReadTime += int64(elapsed)
	for _, input := range s.inputs {
		input.emptyTime += elapsed
	}
}

// isStarved reports whether upstream has had nothing for an input that has not ended.
func (s *inputSet) isStarved(input *inputState) bool {
	return !input.isEnded() && (input.emptyTime >= eventtime.BusyTimeout || input.emptyTime >= starvationTimeout && s.stage.IsUpstreamIdle())
}

// convertEventTime returns eventTime in nanoseconds since the Unix epoch, or the error that fails its input.
func (s *inputSet) convertEventTime(eventTime time.Time) (int64, error) {
	if seconds := eventTime.Unix(); seconds < minEventSeconds || seconds > s.maxEventSeconds {
		if err := s.checkEventTime(eventTime); err != nil {
			return 0, stream.Permanent(err)
		}
	}
	return eventTime.UnixNano(), nil
}

func (s *inputSet) checkEventTime(eventTime time.Time) error {
	s.readClock() // the stage may have been blocked since the chunk began
	switch seconds := eventTime.Unix(); {
	case eventTime.IsZero():
		return errors.New("the event time is the zero time.Time: check that the input has a timestamp, and that it was decoded")
	case seconds < minEventSeconds:
		return fmt.Errorf("the event time is %v: it must not be before the year 1800", eventTime.UTC())
	case seconds > s.maxEventSeconds:
		return fmt.Errorf("the event time is %v, which is more than %v in the future: check its unit and the producer's clock, "+
			"or raise window.MaxClockSkew", eventTime.UTC(), s.maxClockSkew)
	}
	return nil
}
