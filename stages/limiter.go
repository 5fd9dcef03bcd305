package stages

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// defaultBurstDuration is the time whose tokens make the default burst. A sleep overshoots by up to a few milliseconds, and without a
// burst to make up for that, a high rate would fall far short.
const defaultBurstDuration = 10 * time.Millisecond

// rateConfig is a rate as users give it.
type rateConfig struct {
	count  int
	period time.Duration
	burst  int // zero for the default
}

func (c rateConfig) validate() error {
	return errors.Join(argument.RequirePositive("count", c.count), argument.RequirePositive("period", c.period))
}

func (c rateConfig) getPerSecond() float64 { return float64(c.count) / c.period.Seconds() }

func (c rateConfig) getBurst() int {
	if c.burst > 0 {
		return c.burst
	}
	return int(max(1, min(c.getPerSecond()*defaultBurstDuration.Seconds(), 1<<30)))
}

func (c rateConfig) String() string { return fmt.Sprintf("%d per %v", c.count, c.period) }

// tokenBucket is the tokens of one rate. A change of the rate replaces it.
type tokenBucket struct {
	*rate.Limiter
	replaced chan struct{}
}

// Limiter is a rate that callbacks are charged against when they start, whereas [Throttle] spaces items as they pass. Several stages can
// share one, and it counts retries if it is inside [Retry].
type Limiter struct {
	// Intercept is the limiter's interceptor. A drain releases the messages that wait in it.
	Intercept stream.Interceptor

	burst  int
	bucket atomic.Pointer[tokenBucket]
}

// NewLimiter returns a limiter of n starts per period, evenly spaced, with a burst of 10 ms of them. If the rate is not greater than zero,
// Run rejects a pipeline that uses the limiter.
func NewLimiter(n int, per time.Duration) *Limiter {
	l := new(Limiter)
	err := l.SetRate(n, per)
	l.Intercept = operator.NewInterceptor(operator.Policy{Attach: func(*operator.Stage) (stream.Interceptor, error) {
		if l.bucket.Load() == nil {
			return nil, fmt.Errorf("NewLimiter: %w", err)
		}
		return l.chargeCallback, nil
	}})
	return l
}

// SetRate changes the rate, also for callbacks that already wait. Any goroutine may call it.
func (l *Limiter) SetRate(n int, per time.Duration) error {
	config := rateConfig{n, per, l.burst}
	if err := config.validate(); err != nil {
		return err
	}
	next := &tokenBucket{rate.NewLimiter(rate.Limit(config.getPerSecond()), config.getBurst()), make(chan struct{})}
	if previous := l.bucket.Load(); previous != nil {
		// The available tokens carry over: a full bucket would make each change a burst, and an empty one would let frequent changes
		// starve the waiters. The waiters reserve again, so their reservations do not carry over.
		now := time.Now()
		tokens := min(previous.TokensAt(now), float64(config.getBurst()))
		if tokens < 0 {
			tokens -= math.Floor(tokens)
		}
		next.AllowN(now.Add(-time.Duration(tokens/config.getPerSecond()*float64(time.Second))), config.getBurst())
	}
	if previous := l.bucket.Swap(next); previous != nil {
		close(previous.replaced)
	}
	return nil
}

// takeToken waits for a token. wait blocks until one of its channels fires, or returns why it cannot.
func (l *Limiter) takeToken(wait func(<-chan struct{}, <-chan time.Time) error) error {
	for {
		bucket, now := l.bucket.Load(), time.Now()
		reservation := bucket.ReserveN(now, 1)
		delay := reservation.DelayFrom(now)
		if delay == 0 {
			return nil
		}
		if err := wait(bucket.replaced, time.After(delay)); err != nil {
			reservation.Cancel()
			return err
		}
		if l.bucket.Load() == bucket || time.Since(now) >= delay {
			return nil
		}
	}
}

func (l *Limiter) chargeCallback(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
	err := l.takeToken(func(replaced <-chan struct{}, timeout <-chan time.Time) error {
		return operator.Await(ctx, replaced, timeout)
	})
	if err != nil {
		return err
	}
	return next(ctx)
}
