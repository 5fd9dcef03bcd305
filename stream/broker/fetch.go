package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/apierror"
	"github.com/sluice/sluice/internal/fetch"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Health reports the failed calls of a stage, as rate-limited log records and through its health check. It is safe for
// concurrent use.
type Health struct{ reporter health.Reporter }

// NewHealth adds a health check to stage. The check fails after threshold consecutive failures of one operation, until that
// operation succeeds or has not failed for a minute.
func NewHealth(stage *operator.Stage, threshold int) *Health {
	h := &Health{health.Reporter{Log: stage.GetLogger(), Threshold: threshold}}
	stage.AddHealthCheck(h.reporter.GetHealthError)
	return h
}

// Record records the result of one call of operation, which is a phrase such as "committing offsets".
func (h *Health) Record(operation string, err error) {
	if err == nil {
		h.reporter.RecordSuccess(operation)
		return
	}
	err = apierror.Wrap(fmt.Errorf("%s: %w", operation, err), apierror.Class{Kind: apierror.Transient})
	h.reporter.RecordFailure(operation, "an operation has failed", err)
}

// recordReceive records the result of a receive, and reports whether it may be retried.
func (h *Health) recordReceive(err error) (shouldRetry bool) {
	if stream.IsPermanent(err) {
		return false
	}
	h.Record("receiving", err)
	return true
}

// Fetcher is the broker's half of [Source.RunFetchLoop].
type Fetcher struct {
	// Plan returns how many messages to fetch now. If that is zero, flow says what the source waits for, and Plan is called
	// again after the next notification. It is not called while the source is paused.
	Plan func(Demand) (count int, flow Flow)
	// Fetch receives up to count messages, passes them to [Source.Deliver], and returns their number. io.EOF ends the loop.
	Fetch func(ctx context.Context, count int) (fetchedCount int, err error)
	// PollInterval is the longest wait after an empty fetch. Leave it zero if Fetch waits for messages.
	PollInterval time.Duration
	// Health, if not nil, records the results of Fetch, and errors other than [stream.Permanent] ones are retried with backoff.
	Health *Health
	// SetFlow, if not nil, is called in place of [Source.SetFlow].
	SetFlow func(Flow)
}

// RunFetchLoop fetches whenever the plan allows, one call at a time, and keeps the source's [Flow] current. It is for a broker
// that does not fit [Source.Serve]. It returns nil when ctx or the input ends, and otherwise the first error that is not
// retried. Pass the stage's drain context, and call [Source.End] afterwards.
func (s *Source[T]) RunFetchLoop(ctx context.Context, fetcher Fetcher) error {
	return s.newFetchLoop(fetcher).Run(ctx)
}

func (s *Source[T]) newFetchLoop(fetcher Fetcher) *fetch.Loop {
	if fetcher.SetFlow == nil {
		fetcher.SetFlow = s.SetFlow
	}
	loop := &fetch.Loop{
		Plan: func() (int, fetch.Flow) {
			demand := s.GetDemand()
			if demand.IsPaused {
				return 0, fetch.Flow{}
			}
			count, flow := fetcher.Plan(demand)
			return count, fetch.Flow(flow)
		},
		Fetch: fetcher.Fetch, SetFlow: func(flow fetch.Flow) { fetcher.SetFlow(Flow(flow)) },
		Notifications: s.GetNotifications(), PollInterval: fetcher.PollInterval,
	}
	if fetcher.Health != nil {
		loop.RecordResult = fetcher.Health.recordReceive
	}
	return loop
}
