package stages

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var errCircuitOpen = errors.New("the circuit breaker is open")

// Breaker returns a circuit breaker, as an interceptor that several stages can share. It opens after the given number of consecutive
// failures in one stage. Callbacks then wait instead of running, and their sources stop polling. Waiting messages keep their leases.
// After each cooldown it lets one callback through, and closes if that succeeds. If that is a [FlatMap] whose children wait at the
// same breaker, they start one cooldown later.
//
// Outage protection already keeps an outage from dead-lettering messages. A breaker starts it sooner, and spares a dependency that
// must not be called more than once in each cooldown. Errors that are marked permanent or discarded concern the item, and do not
// count. A batch in which any member succeeds is a success, and a [Retry] of its other members does not count as a failure. A drain
// releases the messages that wait, except those on their final receive, which wait up to the drain timeout.
func Breaker(failures int, cooldown time.Duration) stream.Interceptor {
	b := &breaker{threshold: failures, cooldown: cooldown}
	return operator.NewInterceptor(operator.Policy{Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		if err := errors.Join(argument.RequirePositive("Breaker's failures", failures), argument.RequirePositive("Breaker's cooldown", cooldown)); err != nil {
			return nil, err
		}
		s := &stageBreaker{breaker: b, stage: stage}
		builtin.LowerOutageThreshold(stage, failures)
		stage.AddHealthCheck(s.checkHealth)
		return s.intercept, nil
	}})
}

type breaker struct {
	threshold int
	cooldown  time.Duration

	mu         sync.Mutex
	probeAt    time.Time     // when the next callback may run; zero while the circuit is closed
	probeEnded chan struct{} // closed when a probe ends
}

// stageBreaker is one stage's share of a breaker.
type stageBreaker struct {
	*breaker
	stage        *operator.Stage
	failureCount int // guarded by the breaker's lock
}

func (b *stageBreaker) checkHealth() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.probeAt.IsZero() && b.failureCount >= b.threshold {
		return errCircuitOpen
	}
	return nil
}

func (b *stageBreaker) intercept(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
	isProbe, err := b.waitForTurn(ctx)
	if err != nil {
		return err
	}
	earlierSuccessCount := builtin.CountSucceeded(operator.GetCall(ctx), nil)
	err = errors.ErrUnsupported // stands if next ends in runtime.Goexit
	defer func() { b.recordResult(ctx, isProbe, earlierSuccessCount, err) }()
	err = next(ctx)
	return err
}

// waitForTurn waits until the circuit is closed or this callback may probe. The sources are paused only while a callback waits, so
// that there is always a message to probe with.
//
// A probe excludes the others for one cooldown at most, because it may be emitting to a stage that waits here.
func (b *stageBreaker) waitForTurn(ctx context.Context) (isProbe bool, err error) {
	for hasPaused := false; ; hasPaused = true {
		b.mu.Lock()
		if b.probeAt.IsZero() {
			b.mu.Unlock()
			return false, nil
		}
		delay, probeEnded := time.Until(b.probeAt), b.probeEnded
		if delay <= 0 {
			b.probeAt = time.Now().Add(b.cooldown)
			b.mu.Unlock()
			return true, nil
		}
		b.mu.Unlock()
		if !hasPaused {
			defer builtin.PauseSources(b.stage, "a later stage's circuit breaker is open")()
		}
		if err := operator.Await(ctx, probeEnded, time.After(delay)); err != nil {
			return false, err
		}
	}
}

// recordResult updates the circuit with err, the result of next. earlierSuccessCount is the number of members of the item's batch that
// had succeeded before next was called. They do not show that the dependency works now, so they do not close the circuit.
func (b *stageBreaker) recordResult(ctx context.Context, isProbe bool, earlierSuccessCount int, err error) {
	class, successCount := failure.Classify(err), 0
	if err != nil {
		successCount = builtin.CountSucceeded(operator.GetCall(ctx), err)
	}
	isSuccess := err == nil || successCount > earlierSuccessCount
	isNeutral := !isSuccess && (class.Permanent || class.Discard || operator.GetCall(ctx).IsInterrupted(err))

	b.mu.Lock()
	wasOpen := !b.probeAt.IsZero()
	switch {
	case isNeutral && wasOpen && isProbe: // it proved nothing, so the next callback may probe
		b.probeAt = time.Now()
	case isNeutral, wasOpen && !isProbe:
	case isSuccess:
		b.failureCount, b.probeAt = 0, time.Time{}
	case successCount > 0 && !wasOpen: // as in outage detection, a call with a successful member is not a failure
	default:
		if b.failureCount++; b.failureCount >= b.threshold {
			b.probeAt = time.Now().Add(b.cooldown)
		}
	}
	isOpen := !b.probeAt.IsZero()
	if isProbe {
		close(b.probeEnded)
	}
	if isProbe || isOpen && !wasOpen {
		b.probeEnded = make(chan struct{})
	}
	b.mu.Unlock()

	if isOpen && !wasOpen {
		b.stage.GetLogger().Warn("the circuit breaker has opened", "cooldown", b.cooldown, "error", err.Error())
	} else if wasOpen && !isOpen {
		b.stage.GetLogger().Info("the circuit breaker has closed")
	}
}
