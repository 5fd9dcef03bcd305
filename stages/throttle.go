package stages

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var burstSetting = operator.NewSetting("Burst", func(n int) error { return argument.RequirePositive("burst", n) })

// Throttle emits at most n items per period, evenly spaced and in order. It takes [Burst], and [SetRate] changes the rate. The
// backpressure reaches a broker, which is polled no faster than needed.
//
// Settlement passes through. A drain releases the messages that would have to wait.
func Throttle[T any](in stream.Stream[T], n int, per time.Duration, opts ...stream.Option) stream.Stream[T] {
	t := new(throttle)
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Throttle", Options: opts, Controller: t})
	t.stage, t.limiter.burst = stage, burstSetting.Get(stage, 0)
	stage.AddBuildErrors(t.setRate(n, per))
	output := operator.AddOutput[T](stage)
	stage.Run(func() {
		for item := input.Next(); item != nil; item = input.Next() {
			if err := t.waitForToken(item.Handle); err == nil {
				output.Emit(*item)
			} else {
				stage.Finish(item.Handle, err)
			}
		}
	})
	return output.GetStream()
}

type throttle struct {
	stage   *operator.Stage
	limiter Limiter
	// hasReleased is set once a drain has released an item. The later ones must be released too, or they would overtake it.
	hasReleased bool
}

func (t *throttle) setRate(n int, per time.Duration) error {
	err := t.limiter.SetRate(n, per)
	if err == nil {
		t.stage.Describe("rate", rateConfig{count: n, period: per})
	}
	return err
}

func (t *throttle) waitForToken(handle operator.Handle) error {
	if t.hasReleased && operator.GetOrigin(handle).CanRequeue {
		return stream.ErrReleased
	}
	err := t.limiter.takeToken(func(replaced <-chan struct{}, timeout <-chan time.Time) error {
		ctx, free := operator.NewContext(t.stage, handle)
		defer free()
		return operator.Await(ctx, replaced, timeout)
	})
	t.hasReleased = t.hasReleased || err != nil && t.stage.IsDraining()
	return err
}

// Burst sets how many items a throttle lets through at once after a pause. The default is 10 ms of its rate, and at least one.
func Burst(n int) stream.Option { return burstSetting.NewOption(n) }

// SetRate changes the rate of the [Throttle] that returned s. Any goroutine may call it while the pipeline runs.
func SetRate[T any](s stream.Stream[T], n int, per time.Duration) error {
	t, ok := builtin.GetController[*throttle](s)
	if !ok {
		return errors.New("SetRate: the stream does not come from a Throttle: pass the stream that Throttle returned")
	}
	return t.setRate(n, per)
}
