package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/failure"
)

// Canceled callbacks get a tenth of the drain timeout to return, within these bounds.
const (
	minGracePeriod = 100 * time.Millisecond
	maxGracePeriod = time.Second
)

var (
	// ErrDrainTimeout is in Run's error when a drain did not finish in time.
	ErrDrainTimeout = errors.New("drain timed out")

	errHalted = fmt.Errorf("the pipeline has stopped: %w", context.Canceled)
)

// GetGracePeriod returns how long canceled callbacks have to return after the drain timeout.
func (p *Pipeline) GetGracePeriod() time.Duration {
	return min(maxGracePeriod, max(minGracePeriod, p.DrainTimeout/10))
}

// Drain stops the pipeline gracefully. If err is not nil, Run returns it, unless an earlier error is recorded.
func (p *Pipeline) Drain(err error) {
	p.beginStopWith(err, draining)
	for _, stage := range p.stages {
		stage.Lifecycle.Drain()
	}
}

// Halt stops the pipeline hard. If err is not nil, Run returns it, unless an earlier error is recorded.
func (p *Pipeline) Halt(err error) {
	p.beginStopWith(err, halted)
	if p.isHalted.CompareAndSwap(false, true) {
		p.cancelWork(errHalted)
		for _, stage := range p.stages {
			stage.Lifecycle.haltStage()
		}
	}
}

// beginStopWith sets flag on every stage, sinks first, so that an item that one stage releases cannot be overtaken
// by a later item in a stage that has not been told yet.
func (p *Pipeline) beginStopWith(err error, flag uint32) {
	p.mu.Lock()
	if p.err == nil && p.state != Stopped {
		p.err = err
	}
	p.mu.Unlock()
	p.beginStop()
	for _, stage := range slices.Backward(p.stages) {
		stage.Lifecycle.flags.Or(flag)
	}
}

func (p *Pipeline) beginStop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == Running {
		p.state, p.deadline = Stopping, time.Now().Add(p.DrainTimeout)
		close(p.stopping)
	}
}

func (p *Pipeline) getTimeLeft() (timeLeft time.Duration, isStopping bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.deadline), p.state == Stopping || p.state == Stopped
}

// CancelWorkAtStop makes a failure, or the end of Run's context, cancel the callbacks immediately, unless the pipeline has a
// DrainTimeout option. Values that are already computed still drain. It must be called before Run.
func (p *Pipeline) CancelWorkAtStop() { p.cancelsWorkAtStop = !p.hasDrainTimeout }

// waitForStages waits for the stages, halts them at the drain timeout, and names those that still do not end. ctx is Run's.
func (p *Pipeline) waitForStages(ctx context.Context) error {
	switch {
	case p.DrainTimeout == 0:
		p.Halt(nil)
	case p.cancelsWorkAtStop:
		p.Drain(ctx.Err()) // recorded first, so that no canceled callback's error replaces it
		p.cancelWork(errHalted)
	}
	finishesWithin := func(timeout time.Duration) bool {
		select {
		case <-p.finished:
			return true
		case <-time.After(timeout):
			return false
		}
	}
	if timeLeft, _ := p.getTimeLeft(); p.DrainTimeout > 0 {
		if finishesWithin(timeLeft) {
			return nil
		}
		p.Halt(fmt.Errorf("%w after %v: unfinished work was canceled", ErrDrainTimeout, p.DrainTimeout))
	}
	if finishesWithin(p.GetGracePeriod()) {
		return nil
	}
	var names []string
	for _, stage := range p.stages {
		if _, hasExited := stage.Activity.getState(); !hasExited {
			names = append(names, stage.String())
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("abandoned callbacks that ignore cancellation, in %s", strings.Join(names, ", "))
}

// FailStage halts the pipeline because of a fault of the stage itself.
func FailStage(stage *Stage, err error) {
	stage.GetLogger().Error("stage failed", failure.BuildLogAttrs(err)...)
	stage.Pipeline.Halt(stage.WrapError(err))
}

// StopAtFailure ends the run because an item that cannot be redelivered has failed in stage. Nothing behind that item
// is started: stage reads no more, and the stages before it halt. The items ahead of it are finished, as in a drain.
func StopAtFailure(stage *Stage, err error) {
	p, upstream := stage.Pipeline, listControlled(stage)
	p.beginStopWith(stage.WrapError(err), draining)
	stage.Lifecycle.flags.Or(inputAbandoned)
	for _, other := range slices.Backward(upstream) {
		other.Lifecycle.flags.Or(halted)
	}
	p.mu.Lock()
	p.isFlushing = true
	p.mu.Unlock()
	p.Drain(nil)
	stage.Lifecycle.abandonInputs()
	for _, other := range upstream {
		other.Lifecycle.haltStage()
	}
}

// haltIfFlushed cancels the callbacks of halted stages, once no other stage needs the work context.
func (p *Pipeline) haltIfFlushed() {
	if !slices.ContainsFunc(p.stages, func(stage *Stage) bool {
		_, hasExited := stage.Activity.getState()
		return !hasExited && !stage.Lifecycle.IsHalted()
	}) {
		p.Halt(nil)
	}
}

// CancelUpstream is called by a stage that will read no more. It halts the stages, sources included, whose items could
// only have ended there. Other branches go on.
//
// isComplete is true if the stage has all the items that it needs. Otherwise no message that it misses may be
// acknowledged, so the brokers before it stop too.
func CancelUpstream(stage *Stage, isComplete bool) {
	upstream := listControlled(stage)
	canceled := markCanceled(stage, upstream, isComplete)
	// Sources first, so that none takes a released message for one that it should retry.
	for _, other := range upstream {
		if canceled[other] {
			other.Lifecycle.haltStage()
		} else if !isComplete && other.Source != nil && other.Source.changed != nil {
			other.Lifecycle.Drain()
		}
	}
	stage.Lifecycle.abandonInputs()
}

// markCanceled sets the flags of CancelUpstream, and returns the stages that are no longer needed.
func markCanceled(stage *Stage, upstream []*Stage, isComplete bool) (canceled map[*Stage]bool) {
	stage.Pipeline.mu.Lock() // two branches may finish at once
	defer stage.Pipeline.mu.Unlock()
	canceled = map[*Stage]bool{stage: true}
	for _, other := range slices.Backward(upstream) {
		canceled[other] = !slices.ContainsFunc(append(listReaders(other), other.successor), func(reader *Stage) bool {
			return reader != nil && !canceled[reader] && !reader.Lifecycle.has(canceledByDownstream)
		})
		if canceled[other] || !isComplete {
			other.Lifecycle.flags.Or(requiresAllOutputs)
		}
	}
	for other, isCanceled := range canceled { // only now, so that no output is optional for a moment
		if isCanceled {
			other.Lifecycle.flags.Or(canceledByDownstream)
		}
	}
	return canceled
}

// IsOptional implements [ack.Branch].
func (e *Edge[T]) IsOptional() bool {
	return e.reader.Lifecycle.has(canceledByDownstream) && !e.writer.Lifecycle.has(requiresAllOutputs)
}

// isOutOfTime reports whether the drain timeout would probably cancel an item that stage starts now. Once it is true
// it stays true, or a later item could overtake an earlier one.
func isOutOfTime(stage *Stage) bool {
	timeLeft, isStopping := stage.Pipeline.getTimeLeft()
	if !isStopping {
		return false
	}
	finishedCount := time.Duration(max(countRead(stage), 2) - 1)
	if latency := stage.Activity.takeSample().busyTime / finishedCount; 3*latency/2 > timeLeft {
		stage.Lifecycle.flags.Or(outOfTime)
	}
	return stage.Lifecycle.has(outOfTime)
}
