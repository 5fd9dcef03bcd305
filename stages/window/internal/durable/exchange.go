package durable

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// LeaseDuration is how long a claimed result stays with a replica that does not extend its lease.
const LeaseDuration = 15 * time.Second

// closingPass closes the open windows that end by one value of the watermark. It takes many transactions, of any
// replicas. Remaining limits it to the number of records that were pending when it began, so that it ends even if
// late inputs reopen windows as fast as it closes them.
type closingPass struct {
	Through   int64 `json:"through"`
	Remaining int64 `json:"remaining"` // 0 if no pass is in progress
}

// Action is what happens to a claim.
type Action int

// The actions. All but Extend end the claim's lease.
const (
	Extend   Action = iota // the lease ends after the update's delay
	Complete               // the claimed revision is done
	Retry                  // the result is due again after the update's delay
	Release                // as Retry, but the attempt is not counted
)

// Update is an action on a claim. One exchange may have at most one for each claim.
type Update struct {
	Claim  *Claim
	Action Action
	Delay  time.Duration
}

// ExchangeRequest is what a replica reports and asks for.
type ExchangeRequest struct {
	Updates []Update
	// MaxClaims is 0 for an exchange that only applies updates.
	MaxClaims int
	// IsFlushing closes every open window, whatever the watermark, if the stage's write count is FlushWriteCount.
	IsFlushing      bool
	FlushWriteCount int64
	// IsClosing is the last response's. It only decides how many open windows are read.
	IsClosing bool
}

// ExchangeResponse is the result of [Stage.Exchange].
type ExchangeResponse struct {
	Claims []*Claim
	// Lost are the claims that were not updated, because another replica has claimed them or they were replaced.
	Lost []*Claim
	// IsClosing reports that more windows can be closed now.
	IsClosing bool
	// Watermark is the minimum over the replicas.
	Watermark int64
	// PendingCount is the number of windows and results that are not done, in all replicas.
	PendingCount int64
	// WriteCount increases whenever any replica stores new inputs.
	WriteCount int64
}

// Exchange applies a replica's updates, advances the watermark and claims due results, in one transaction. It can be
// retried after any error: if the failed call was committed, its claims are due again when their leases expire.
func (s *Stage) Exchange(ctx context.Context, request ExchangeRequest) (ExchangeResponse, error) {
	ranges := make([]storage.RecordRange, len(request.Updates))
	for i, update := range request.Updates {
		ranges[i] = buildIDRange(update.Claim.id)
	}
	openLimit := 1 // enough to tell whether a pass has any window to close
	if request.IsClosing {
		openLimit = request.MaxClaims
	}
	storeRequest := storage.Request{Ranges: ranges}
	if request.MaxClaims > 0 {
		storeRequest.Scans = []storage.Scan{
			{Queue: queueDue, IsRelative: true, Limit: request.MaxClaims}, {Queue: queueOpen, MaxDue: math.MaxInt64, Limit: openLimit},
		}
	}
	var response ExchangeResponse
	_, err := s.transact(ctx, storeRequest, func(tx *transaction) error {
		for _, update := range request.Updates {
			if !tx.applyUpdate(update) {
				response.Lost = append(response.Lost, update.Claim)
			}
		}
		var open []*record
		for _, r := range tx.scanned {
			if r.storedQueue == queueOpen {
				open = append(open, r)
			} else if !r.isModified { // an update may have extended or completed a lease that had expired
				response.Claims = append(response.Claims, tx.claimRecord(r))
			}
		}
		tx.storeWatermark()
		if response.Watermark = tx.computeWatermark(); request.MaxClaims > 0 {
			tx.closeWindows(&request, &response, open, len(open) < openLimit)
		}
		for _, claim := range response.Claims {
			claim.stamp = tx.state.Counter
		}
		response.PendingCount, response.WriteCount = tx.countPending(), tx.state.WriteCount
		return nil
	})
	return response, err
}

// applyUpdate reports whether the claim still held the lease.
func (tx *transaction) applyUpdate(update Update) bool {
	r, now := tx.byID[update.Claim.id], tx.snapshot.Now
	if r == nil || r.leaseToken != update.Claim.leaseToken {
		return false
	}
	switch {
	case update.Action == Extend:
		r.due = now + int64(update.Delay)
		tx.markModified(r)
	case update.Action != Complete:
		if update.Action == Release {
			r.attemptCount = max(r.attemptCount-1, 0)
		}
		tx.moveRecord(r, queueDue, now+min(int64(update.Delay), math.MaxInt64-now))
	case r.revision != update.Claim.Revision, r.hasFlag(flagEarly):
		tx.moveRecord(r, queueOpen, r.span.End)
	case r.hasFlag(flagTransient):
		tx.moveRecord(r, queueNone, 0)
	default:
		tx.markDone(r)
	}
	return true
}

// closeWindows claims the windows of open, the head of the open queue, that the current pass closes. isWholeQueue
// reports that the queue has no others.
func (tx *transaction) closeWindows(request *ExchangeRequest, response *ExchangeResponse, open []*record, isWholeQueue bool) {
	pass := &tx.state.Pass
	if response.Watermark != eventtime.Unknown {
		if through := response.Watermark - int64(tx.Grace); pass.Remaining == 0 || through >= pass.Through {
			*pass = closingPass{Through: through, Remaining: tx.state.PendingCount}
		}
	}
	if request.IsFlushing && request.FlushWriteCount == tx.state.WriteCount {
		pass = &closingPass{Through: math.MaxInt64, Remaining: math.MaxInt64}
	}
	for ; len(open) > 0 && pass.Remaining > 0 && open[0].due <= pass.Through; open = open[1:] {
		if len(response.Claims) == request.MaxClaims {
			break
		}
		pass.Remaining--
		if r := open[0]; r.span.End <= pass.Through {
			// A write to an open window stores no revision, and after a restore a sink may have seen the last one.
			r.flags, r.revision, r.attemptCount = r.flags&^flagEarly, tx.incrementCounter(), 0
			response.Claims = append(response.Claims, tx.claimRecord(r))
		} else {
			tx.moveRecord(r, queueOpen, r.span.End)
		}
	}
	if pass.Remaining == 0 || len(open) == 0 && isWholeQueue || len(open) > 0 && open[0].due > pass.Through {
		*pass = closingPass{}
	}
	response.IsClosing = pass.Remaining > 0
}

func (tx *transaction) claimRecord(r *record) *Claim {
	tx.moveRecord(r, queueDue, tx.snapshot.Now+int64(LeaseDuration))
	if r.flags |= flagClaimed; tx.CachesAccumulators {
		r.flags |= flagTracked
	}
	r.leaseToken = tx.incrementCounter()
	r.attemptCount++
	return newClaim(r)
}
