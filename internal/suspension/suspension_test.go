package suspension

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

var start = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func newHealth() *Health { return NewHealth(DefaultMaxStreak, false, 0) }

// recordFailures has the messages fail alone at start.
func recordFailures(h *Health, ids ...ID) *Health {
	for _, id := range ids {
		h.RecordFailure(start, Evidence{ID: id, IsAlone: true, IsFirst: !h.HasFailed(id)})
	}
	return h
}

func recordSuccess(h *Health, ids ...ID) *Health {
	h.RecordSuccess(start, len(ids), func(i int) ID { return ids[i] }, false)
	return h
}

func TestOnlyFirstResultsChangeHealth(t *testing.T) {
	is := is.New(t)
	h := recordFailures(newHealth(), 1, 1, 1, 2, 2)
	is.True(h.IsHealthy())
	is.True(!recordFailures(h, 3, 4).IsHealthy())
	is.True(!recordSuccess(h, 1).IsHealthy()) // a retry's success removes only its own message from the streak
	is.True(recordSuccess(h, 5).IsHealthy())
}

func TestFrequentFailuresAreUnhealthyDespiteSuccesses(t *testing.T) {
	for hasKeys, maxFailures := range map[bool]ID{false: 4, true: 25} {
		is, h := is.New(t), NewHealth(DefaultMaxStreak, hasKeys, 0)
		for id := range maxFailures {
			is.True(recordSuccess(recordFailures(h, id), 1000+id).IsHealthy())
		}
		is.True(!recordSuccess(recordFailures(h, 999), 2000).IsHealthy())
		for id := range ID(100) {
			recordSuccess(h, 3000+id)
		}
		is.True(h.IsClean())
	}
}

func TestFewFailuresAreNotDown(t *testing.T) {
	is := is.New(t)
	h := recordFailures(newHealth(), 1, 2, 3, 4, 5, 6, 7, 8, 9)
	is.True(!h.IsDown(start.Add(time.Hour)))
	is.True(!recordFailures(h, 10).IsDown(start.Add(9 * time.Second)))
	is.True(h.IsDown(start.Add(10 * time.Second)))
}

func TestRecentKeepsAtLeastItsSize(t *testing.T) {
	is, recent := is.New(t), Recent[bool]{Size: 10}
	for id := range ID(35) {
		recent.Set(id, true)
	}
	is.True(recent.Get(25) && recent.Get(34) && !recent.Get(14))
}

var (
	firstReceive = Messages{IsProtected: true, Attempt: 1, AttemptLimit: 3, CanReturn: true, FirstReceivedAt: start}
	finalReceive = Messages{IsProtected: true, Attempt: 3, AttemptLimit: 3, CanReturn: true, IsFinal: true, FirstReceivedAt: start}
	logRecord    = Messages{IsProtected: true, Attempt: 1, AttemptLimit: 3, FirstReceivedAt: start}
)

func newConditions(h *Health) Conditions { return Conditions{Now: start, Stage: h, Tenant: h} }

func TestDecideMessage(t *testing.T) {
	oneFailure, down := recordFailures(newHealth(), 1), recordFailures(newHealth(), 1, 2, 3)
	atBound := Conditions{Now: start, Stage: down, Tenant: down, IsAtBound: true}
	slowed, ending, late := atBound, newConditions(down), newConditions(down)
	slowed.IsSlowed, ending.IsEnding, late.Now = true, true, start.Add(61*time.Minute)
	for name, c := range map[string]struct {
		item       Item
		conditions Conditions
		expected   Action
	}{
		"healthy":                     {Item{Messages: firstReceive}, newConditions(oneFailure), Count},
		"final, in a streak":          {Item{Messages: finalReceive}, newConditions(oneFailure), Wait},
		"final, after a success":      {Item{Messages: finalReceive}, newConditions(recordSuccess(recordFailures(newHealth(), 1), 2)), Count},
		"unhealthy":                   {Item{Messages: firstReceive}, newConditions(down), Wait},
		"unhealthy tenant":            {Item{Messages: firstReceive}, Conditions{Now: start, Stage: oneFailure, Tenant: down}, Wait},
		"unprotected":                 {Item{}, newConditions(down), Count},
		"an hour and ten retries":     {Item{Messages: firstReceive, RetryCount: 10}, late, Count},
		"an hour and nine retries":    {Item{Messages: firstReceive, RetryCount: 9}, late, Wait},
		"drain":                       {Item{Messages: firstReceive}, ending, Hide},
		"bound":                       {Item{Messages: firstReceive}, atBound, Hide},
		"bound, already suspended":    {Item{Messages: firstReceive, IsRetry: true}, atBound, Wait},
		"bound, final":                {Item{Messages: finalReceive}, atBound, CountNow},
		"bound, final, slowed":        {Item{Messages: finalReceive}, slowed, Wait},
		"bound, log, without success": {Item{Messages: logRecord, IsRetry: true}, atBound, Wait},
		"bound, log, among successes": {Item{Messages: logRecord, IsRetry: true, RetryCount: 1}, atBound, CountNow},
	} {
		if actual := DecideMessage(&c.item, c.conditions); actual != c.expected {
			t.Errorf("%s: the action is %d, expected %d", name, actual, c.expected)
		}
	}
}

func TestBatchIsRetriedWholeBeforeItIsSplit(t *testing.T) {
	is, c := is.New(t), newConditions(newHealth())
	batch := &Item{Messages: firstReceive, IsBatch: true}
	is.Equal(DecideBatch(batch, c), Wait)
	batch.Suspend(start, 0.5)
	is.Equal(batch.DueAt, start.Add(time.Second))
	is.Equal(DecideBatch(batch, c), Split)
	batch.IsHalf = true
	is.Equal(DecideBatch(batch, c), Wait)
	is.Equal(DecideBatch(&Item{IsBatch: true}, c), Split)
}

func TestSchedule(t *testing.T) {
	down := recordFailures(newHealth(), 1, 2, 3)
	recovering := recordSuccess(recordFailures(newHealth(), 1, 2, 3, 4, 5), 6)
	expiring := finalReceive
	expiring.HoldUntil = start.Add(time.Minute)
	inherited := finalReceive
	inherited.InheritedWait = time.Hour
	const never = 100 * time.Hour
	for name, c := range map[string]struct {
		item     Item
		health   *Health
		probeAt  time.Duration
		expected Action
		at       time.Duration
	}{
		"probe":            {Item{Messages: firstReceive}, down, 5 * time.Second, Probe, 5 * time.Second},
		"requested delay":  {Item{Messages: finalReceive, NotBefore: start.Add(time.Minute)}, down, 0, Probe, time.Minute},
		"another replica":  {Item{Messages: firstReceive}, down, never, Return, 2 * time.Minute},
		"overdue":          {Item{Messages: finalReceive}, down, never, CountNow, 9 * 90 * time.Second},
		"after a deploy":   {Item{Messages: inherited}, down, never, CountNow, time.Hour},
		"overdue batch":    {Item{Messages: finalReceive, IsBatch: true}, down, never, Split, 9 * 90 * time.Second},
		"end of the lease": {Item{Messages: expiring}, down, never, CountNow, time.Minute},
		"backoff":          {Item{Messages: firstReceive, RetryCount: 3}, recovering, never, Retry, 8 * time.Second},
		"longest backoff":  {Item{Messages: firstReceive, RetryCount: 99}, recovering, never, Retry, 5 * time.Minute},
		"healthy again":    {Item{Messages: firstReceive, RetryCount: 3}, recordSuccess(newHealth(), 1), never, Retry, 500 * time.Millisecond},
	} {
		c.item.FailedAt = start
		c.item.Suspend(start, 0.5)
		if action, at := Schedule(&c.item, newConditions(c.health), start.Add(c.probeAt)); action != c.expected || at.Sub(start) != c.at {
			t.Errorf("%s: the action is %d after %v, expected %d after %v", name, action, at.Sub(start), c.expected, c.at)
		}
	}
}

func TestHideDelayGrowsWithSquareOfAttempt(t *testing.T) {
	is := is.New(t)
	is.Equal([]time.Duration{ComputeHideDelay(1), ComputeHideDelay(2), ComputeHideDelay(1 << 30)}, []time.Duration{5 * time.Minute, 20 * time.Minute, 12 * time.Hour})
}

func TestIntakePausesForFreshFailuresAndSlowsWithAge(t *testing.T) {
	is := is.New(t)
	var intake Intake
	intake.RecordFailure(start, 99, start)
	now := start.Add(1000 * time.Second)
	intake.RecordFailure(now, 1, start)
	is.True(!intake.PausedUntil.After(now)) // an old message shows a backlog
	intake.RecordFailure(now, 1, now)
	is.Equal(intake.PausedUntil, now.Add(20*time.Second))

	is.True(intake.IsSlowed(MaxMessages))
	intake.RecordSlowedReceive(now, 10)
	is.Equal(intake.PausedUntil, now.Add(30*time.Second))
}
