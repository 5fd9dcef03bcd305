package durable

import (
	"context"
	"errors"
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

// Exchange applies a replica's updates, advances the watermark and claims due results, usually in one transaction. It can be
// retried after any error: if the failed call was committed, its claims are due again when their leases expire.
func (s *Stage) Exchange(ctx context.Context, request ExchangeRequest) (ExchangeResponse, error) {
	for readsAllRecords := false; ; {
		var response ExchangeResponse
		var expired *sharedLease
		_, err := s.transact(ctx, request.buildStoreRequest(readsAllRecords), func(tx *transaction) error {
			if l := tx.findExpiredLease(); l != nil && request.MaxClaims > 0 {
				expired = l
				return errRollback
			}
			for _, update := range request.Updates {
				if tx.applyUpdate(update) {
					continue
				}
				if update.isShared() && !readsAllRecords {
					readsAllRecords = true
					return errRollback
				}
				response.Lost = append(response.Lost, update.Claim)
			}
			tx.claimResults(&request, &response)
			return nil
		})
		if !errors.Is(err, errRollback) {
			return response, err
		}
		if expired != nil {
			if err := s.splitLease(ctx, expired); err != nil {
				return ExchangeResponse{}, err
			}
		}
	}
}

// isShared reports whether the update needs no record, unless that has left its shared lease.
func (u Update) isShared() bool { return u.Action == Complete && u.Claim.leaseNonce != 0 }

// getOpenLimit returns how many open windows to read. One is enough to tell whether a pass has any to close.
func (r *ExchangeRequest) getOpenLimit() int {
	if r.IsClosing {
		return r.MaxClaims
	}
	return 1
}

func (r *ExchangeRequest) buildStoreRequest(readsAllRecords bool) (request storage.Request) {
	for _, update := range r.Updates {
		if readsAllRecords || !update.isShared() {
			request.Ranges = append(request.Ranges, buildIDRange(update.Claim.id))
		}
	}
	if r.MaxClaims > 0 {
		request.Scans = []storage.Scan{
			{Queue: queueDue, IsRelative: true, Limit: r.MaxClaims}, {Queue: queueOpen, MaxDue: math.MaxInt64, Limit: r.getOpenLimit()},
		}
	}
	return request
}

// claimResults is the part of an exchange that follows the updates.
func (tx *transaction) claimResults(request *ExchangeRequest, response *ExchangeResponse) {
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
		tx.closeWindows(request, response, open, len(open) < request.getOpenLimit())
	}
	for _, claim := range response.Claims {
		claim.stamp = tx.state.Counter
	}
	response.PendingCount, response.WriteCount = tx.countPending(), tx.state.WriteCount
}

// applyUpdate reports whether the claim still held the lease.
func (tx *transaction) applyUpdate(update Update) bool {
	r, now := tx.byID[update.Claim.id], tx.snapshot.Now
	if update.isShared() && tx.completeShared(update.Claim) {
		return true
	}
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
	var closed []*record
	for ; len(open) > 0 && pass.Remaining > 0 && open[0].due <= pass.Through; open = open[1:] {
		if len(response.Claims)+len(closed) == request.MaxClaims {
			break
		}
		pass.Remaining--
		if r := open[0]; r.span.End <= pass.Through {
			// A write to an open window stores no revision, and after a restore a sink may have seen the last one.
			r.flags, r.revision, r.attemptCount = r.flags&^flagEarly, tx.incrementCounter(), 0
			closed = append(closed, r)
		} else {
			tx.moveRecord(r, queueOpen, r.span.End)
		}
	}
	response.Claims = append(response.Claims, tx.claimClosed(closed)...)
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
