package suspension

import "time"

const (
	// minRetryDelay spaces the retries of one item, however often other calls succeed.
	minRetryDelay = 500 * time.Millisecond
	// The backoff of a suspended item doubles from one second up to these. A batch's is short, since most of it is valid.
	maxMessageBackoff = 5 * time.Minute
	maxBatchBackoff   = 4 * time.Second
	// While nothing succeeds, probes are from minProbeInterval to maxProbeInterval apart.
	minProbeInterval = time.Second
	maxProbeInterval = 10 * time.Second
	// overdueUnit times the square of the streak is how long a message waits for any success before its attempt counts.
	overdueUnit = 90 * time.Second
	// returnUnit times the square of its receive count is how long it waits before another replica gets a turn. At the bound
	// that would only make room for more failures, so the wait is at least returnDelayAtBound.
	returnUnit         = 2 * time.Minute
	returnDelayAtBound = 30 * time.Minute
)

// Suspend records that the item starts to wait. jitter is uniformly random from 0 to 1.
func (item *Item) Suspend(now time.Time, jitter float64) {
	backoff := maxMessageBackoff
	if item.IsBatch {
		backoff = maxBatchBackoff
	}
	backoff = min(backoff, time.Second<<min(item.RetryCount, 10))
	if item.IsRetry, item.MaySplit = true, true; item.SuspendedAt.IsZero() {
		item.SuspendedAt = now
	}
	item.DueAt = now.Add(time.Duration(float64(backoff) * (0.5 + jitter)))
}

// Schedule returns the next action for a suspended item, and when it is due. No probe starts before probeAt. A success, or
// any other change of the conditions, can change the result.
func Schedule(item *Item, c Conditions, probeAt time.Time) (action Action, at time.Time) {
	consider := func(candidate Action, candidateAt time.Time) {
		if candidateAt = getLatest(candidateAt, item.NotBefore); at.IsZero() || candidateAt.Before(at) {
			action, at = candidate, candidateAt
		}
	}
	switch {
	case c.IsEnding && item.IsBatch:
		return Split, item.NotBefore
	case c.IsEnding:
		return Hide, c.Now
	case c.Tenant.SuccessCount > item.SuccessCount && !item.IsBatch && c.isHealthy():
		consider(Retry, item.FailedAt.Add(minRetryDelay))
	case c.Tenant.SuccessCount > item.SuccessCount:
		consider(Retry, item.DueAt)
	default:
		overdueAt := computeOverdueTime(item, c.Tenant)
		if !c.Stage.IsHealthy() {
			overdueAt = getLatest(overdueAt, computeOverdueTime(item, c.Stage))
		}
		if item.IsBatch {
			consider(Split, overdueAt)
		} else {
			consider(CountNow, overdueAt)
		}
		if item.CanReturn && 2*item.Attempt < item.AttemptLimit {
			delay := scaleBySquare(returnUnit, item.Attempt)
			if c.IsAtBound {
				delay = max(delay, returnDelayAtBound)
			}
			consider(Return, item.getWaitStart(c.Stage).Add(delay))
		}
		if at.After(c.Now) {
			consider(Probe, getLatest(probeAt, item.FailedAt.Add(minProbeInterval)))
		}
	}
	if !item.HoldUntil.IsZero() && (item.HoldUntil.Before(at) || item.HoldUntil.Before(c.Now)) {
		return CountNow, item.HoldUntil
	}
	return action, at
}

// getWaitStart returns since when the item has waited for a success.
func (item *Item) getWaitStart(h *Health) time.Time {
	return getLatest(item.SuspendedAt, h.SucceededAt)
}

func computeOverdueTime(item *Item, h *Health) time.Time {
	return item.getWaitStart(h).Add(max(scaleBySquare(overdueUnit, h.streak), item.InheritedWait))
}

// ComputeProbeInterval returns the time from the end of one probe to the start of the next.
func (h *Health) ComputeProbeInterval(now time.Time) time.Duration {
	if h.streak == 0 {
		return minProbeInterval
	}
	return min(minProbeInterval+now.Sub(h.streakStartedAt)/20, maxProbeInterval)
}
