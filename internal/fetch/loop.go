// Package fetch is the loop of a source that makes one receive at a time.
package fetch

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/timer"
)

// idleDelay is how long a fetch must block before batches stop expecting more from it.
const idleDelay = 40 * time.Millisecond

var retryBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 5 * time.Second}

// Flow has the fields of broker.Flow.
type Flow struct {
	RefillThreshold      int
	IsIdle, IsAtCapacity bool
}

// Loop fetches whenever its plan allows, and publishes the source's flow state.
type Loop struct {
	// Plan returns how many messages to fetch now. If that is zero, flow says what the source waits for.
	Plan func() (count int, flow Flow)
	// Fetch receives and delivers up to count messages. [io.EOF] ends the loop.
	Fetch   func(ctx context.Context, count int) (fetchedCount int, err error)
	SetFlow func(Flow)
	// RecordResult, if set, is called with each result of Fetch, and reports whether an error is retried.
	RecordResult func(error) (shouldRetry bool)

	// Notifications signal that Plan may have another result. If ReplanInterval is positive, Plan is also called that often.
	Notifications  <-chan struct{}
	ReplanInterval time.Duration
	// PollInterval is the longest wait after an empty fetch. The wait grows toward it, and a signal on Wakeups ends the wait.
	PollInterval time.Duration
	Wakeups      <-chan struct{}
}

// Run returns nil when ctx or the input ends, and otherwise the first error that is not retried.
func (l *Loop) Run(ctx context.Context) error {
	var (
		deadline     timer.Deadline
		resumeAt     time.Time // the end of a poll interval or a backoff; zero outside one
		failureCount int
		emptyCount   int
	)
	idle := newIdleTimer(l.SetFlow)
	defer idle.stop()
	for ctx.Err() == nil {
		count, flow := l.Plan()
		if count <= 0 || !resumeAt.IsZero() {
			idle.stop()
			wakeAt, wakeups := resumeAt, l.Wakeups
			if !resumeAt.IsZero() {
				flow.RefillThreshold = 0
			} else if l.ReplanInterval > 0 {
				wakeAt = time.Now().Add(l.ReplanInterval)
			}
			if failureCount > 0 {
				wakeups = nil
			}
			flow.IsIdle = true
			l.SetFlow(flow)
			select {
			case <-l.Notifications:
			case <-wakeups:
				resumeAt = time.Time{}
			case <-deadline.ResetTo(wakeAt):
				resumeAt = time.Time{}
			case <-ctx.Done():
			}
			continue
		}

		idle.start()
		fetchedCount, err := l.Fetch(ctx, count)
		switch {
		case errors.Is(err, io.EOF), ctx.Err() != nil && errors.Is(err, context.Canceled):
			return nil
		case (l.RecordResult == nil || !l.RecordResult(err)) && err != nil:
			return err
		case err != nil:
			failureCount++
			resumeAt = time.Now().Add(retryBackoff.ComputeDelay(failureCount))
			continue
		case fetchedCount > 0:
			idle.stop()
			emptyCount = 0
		case l.PollInterval > 0:
			emptyCount++
			resumeAt = time.Now().Add(backoff.Policy{Base: l.PollInterval / 16, Max: l.PollInterval}.ComputeNominalDelay(emptyCount))
		}
		failureCount = 0
	}
	return nil
}

// idleTimer marks a source as active, and as idle after idleDelay. It keeps running across empty fetches, so that a source
// which polls briefly still becomes idle.
type idleTimer struct {
	setFlow   func(Flow)
	timer     *time.Timer
	fired     chan struct{}
	isStarted bool
}

func newIdleTimer(setFlow func(Flow)) *idleTimer {
	t := &idleTimer{setFlow: setFlow, fired: make(chan struct{}, 1)}
	t.timer = time.AfterFunc(time.Hour, func() {
		setFlow(Flow{IsIdle: true})
		t.fired <- struct{}{}
	})
	t.timer.Stop()
	return t
}

func (t *idleTimer) start() {
	if !t.isStarted {
		t.isStarted = true
		t.setFlow(Flow{})
		t.timer.Reset(idleDelay)
	}
}

func (t *idleTimer) stop() {
	if t.isStarted && !t.timer.Stop() {
		<-t.fired // or it could overwrite the next flow state
	}
	t.isStarted = false
}
