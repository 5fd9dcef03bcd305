package sqs

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// deniedRefreshInterval replaces a refresher's interval after a denied call.
const deniedRefreshInterval = 10 * time.Minute

// refresher rereads queue attributes in the background, on request and at most once in each interval.
type refresher struct {
	interval  time.Duration
	fetch     func(context.Context) error
	requested chan struct{}
}

func newRefresher(interval time.Duration, fetch func(context.Context) error) *refresher {
	return &refresher{interval: interval, fetch: fetch, requested: make(chan struct{}, 1)}
}

// requestRefresh does not block.
func (r *refresher) requestRefresh() { wakeup.Send(r.requested) }

// startRefreshers runs the refreshers until stop is called, which waits for them.
func startRefreshers(ctx context.Context, refreshers ...*refresher) (stop func()) {
	var group errgroup.Group
	ctx, cancel := context.WithCancel(ctx)
	for _, r := range refreshers {
		group.Go(func() error { r.serveRequests(ctx); return nil })
	}
	return func() {
		cancel()
		_ = group.Wait()
	}
}

// serveRequests runs until ctx ends. It waits for one interval first, because the source has just read all attributes.
func (r *refresher) serveRequests(ctx context.Context) {
	for delay := r.interval; ; {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
		select {
		case <-r.requested:
		case <-ctx.Done():
			return
		}
		if delay = r.interval; sqsapi.GetKind(r.fetch(ctx)) == sqsapi.AccessDenied {
			delay = deniedRefreshInterval
		}
	}
}
