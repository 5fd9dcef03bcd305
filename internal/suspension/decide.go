package suspension

import "time"

// The bound on the messages of one source that are suspended, or queued behind a suspended key.
const (
	MaxMessages = 10_000
	MaxBytes    = 128 << 20
)

// A message that has failed for maxSuspension, and in maxRetries retries among successes, is poison however unhealthy its stage is.
const (
	maxSuspension = time.Hour
	maxRetries    = 10
)

// Action is what happens to a failed item.
type Action uint8

// The actions.
const (
	Wait     Action = iota // it is suspended, or stays so
	Retry                  // it re-enters the stage whole
	Split                  // it re-enters as two halves
	Probe                  // one of its messages re-enters
	Count                  // the attempt counts
	CountNow               // the attempt counts, and the message has waited enough for its redelivery
	Hide                   // it returns to the broker after [ComputeHideDelay]
	Return                 // it returns to the broker at once, so that another replica gets a turn
)

// Messages is what the policy needs to know about the messages of a failed item.
type Messages struct {
	// IsProtected says that they can be suspended, and that something would otherwise give them up.
	IsProtected bool
	// Attempt is the broker's count of deliveries, and AttemptLimit the one after which they are given up, or zero.
	Attempt, AttemptLimit int
	// CanReturn says that their broker would redeliver them in order, to any replica.
	CanReturn bool
	// IsFinal says that counting this attempt gives them up.
	IsFinal bool
	// FirstReceivedAt is when their first delivery started. HoldUntil, if not zero, ends any suspension.
	FirstReceivedAt, HoldUntil time.Time
	// InheritedWait is how long they had been failing before this process started, if its stage has never succeeded. After a deploy,
	// each replica may get too few messages for its streak to show that the outage goes on, so they wait at least that long again.
	InheritedWait time.Duration
}

// Item is the history of a failed item in one stage.
type Item struct {
	Messages
	IsBatch bool // smaller batches would have fewer messages
	// IsRetry says that it has been suspended or split before. MaySplit says that the batch has had its whole retry.
	IsRetry, MaySplit bool
	// IsHalf says that it is half of a batch whose other half has not succeeded.
	IsHalf bool
	// RetryCount is the number of its failed retries that followed another call's success.
	RetryCount int
	// SuccessCount is the stage's, at the item's last failure.
	SuccessCount uint64
	// Halves inherit FirstFailedAt, but not SuspendedAt. The item is not retried before NotBefore, and its backoff ends at DueAt.
	FirstFailedAt, SuspendedAt, FailedAt, NotBefore, DueAt time.Time
}

// Conditions are the facts around an item at one moment.
type Conditions struct {
	Now time.Time
	// Stage is the stage's health. Tenant is that of the item's tenant in the stage, or Stage again if it has no tenant.
	Stage, Tenant *Health
	// IsAtBound says that the item's source has as many suspended messages as it may, and IsSlowed that its intake is slowed.
	IsAtBound, IsSlowed bool
	// IsEnding says that the stage cannot wait for other messages, because of a drain or the end of its input.
	IsEnding bool
}

func (c Conditions) isHealthy() bool { return c.Stage.IsHealthy() && c.Tenant.IsHealthy() }

// DecideMessage returns what happens to an item that has failed and cannot be split.
func DecideMessage(item *Item, c Conditions) Action {
	isOwnFailure := c.isHealthy() && (!item.IsFinal || c.Stage.streak+c.Tenant.streak == 0)
	hasWaitedEnough := item.RetryCount >= maxRetries && c.Now.Sub(item.FirstReceivedAt) > maxSuspension
	switch {
	case !item.IsProtected || isOwnFailure || hasWaitedEnough:
		return Count
	case c.IsEnding:
		return Hide
	case !c.IsAtBound || item.IsRetry && item.CanReturn:
		return Wait
	case item.CanHide():
		return Hide
	case c.IsSlowed || !item.CanReturn && item.RetryCount == 0:
		// The records behind a few keys reach the bound in any outage, so a log also needs a success to show that this is none.
		return Wait
	default:
		return CountNow
	}
}

// CanHide reports whether the broker would deliver the messages again instead of giving them up.
func (m Messages) CanHide() bool {
	return m.CanReturn && (m.AttemptLimit == 0 || m.Attempt < m.AttemptLimit)
}

// DecideBatch returns what happens to a batch that has failed whole.
func DecideBatch(item *Item, c Conditions) Action {
	if !item.IsProtected || c.IsEnding || item.MaySplit && !item.IsHalf {
		return Split
	}
	return Wait
}

// ShouldShed reports whether a suspended item is hidden because its source has more than the bound. A failed batch is not hidden at
// once, since most of it is usually valid. But while nothing succeeds, such batches would fill the source's own limits and stop it.
func ShouldShed(item *Item, c Conditions) bool {
	return c.IsAtBound && item.CanHide() && c.Stage.IsDown(c.Now)
}

// IsolationTimeout is how long a batch that cannot be suspended is split further while no call succeeds.
const IsolationTimeout = 30 * time.Second

// HasWaited reports whether timeout has passed since both the item's first failure and the stage's last success.
func (item *Item) HasWaited(now time.Time, stage *Health, timeout time.Duration) bool {
	return now.Sub(getLatest(item.FirstFailedAt, stage.SucceededAt)) >= timeout
}

// ComputeHideDelay returns how long a failed message is hidden at its broker. A rolling deploy then costs it one receive.
func ComputeHideDelay(attempt int) time.Duration { return scaleBySquare(5*time.Minute, attempt) }

// scaleBySquare returns unit times the square of n, up to the longest lease.
func scaleBySquare(unit time.Duration, n int) time.Duration {
	n = min(max(n, 1), 1000)
	return min(unit*time.Duration(n*n), 12*time.Hour)
}

func getLatest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
