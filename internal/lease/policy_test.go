package lease

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
)

const second, maxVisibility = time.Second, 12 * time.Hour

func TestTheExtensionMarginLeavesTimeForARetry(t *testing.T) {
	is := is.New(t)
	for visibility, expected := range map[time.Duration]time.Duration{second: second / 2, 30 * second: 12 * second, time.Hour: 6 * time.Minute} {
		is.Equal(computeExtensionMargin(visibility), expected)
	}
	for visibility := 4 * second; visibility <= maxVisibility; visibility *= 2 {
		is.True(2*computeChangeTimeout(visibility) <= computeExtensionMargin(visibility))
	}
}

func TestComputeInitialTerm(t *testing.T) {
	sentAt := time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		visibility, respondedAfter, processedAfter time.Duration
		expiry, extendAt                           time.Duration
		needsConfirmation                          bool
	}{
		"immediate response":           {30 * second, second / 50, second / 50, 30 * second, 18 * second, false},
		"long poll":                    {30 * second, 20 * second, 20 * second, 49 * second, 25 * second, false},
		"poll longer than the timeout": {8 * second, 15 * second, 15 * second, 22 * second, 8 * second, true},
		"suspended past the wait time": {30 * second, 60 * second, 60 * second, 50 * second, 30 * second, true},
		"slow body":                    {30 * second, second, 29 * second, 30 * second, 29*second + second/2, true},
	} {
		t.Run(name, func(t *testing.T) {
			timing := ReceiveTiming{SentAt: sentAt, RespondedAt: sentAt.Add(c.respondedAfter), Visibility: c.visibility, WaitTime: 20 * second}
			is.New(t).Equal(computeInitialTerm(timing, sentAt.Add(c.processedAfter)),
				initialTerm{sentAt.Add(c.expiry), sentAt.Add(c.extendAt), c.needsConfirmation})
		})
	}
}

func TestADeleteLingersOnlyAsLongAsNothingWaitsForIt(t *testing.T) {
	const maxLinger, roundTrip = 200 * time.Millisecond, 20 * time.Millisecond
	for c, expected := range map[deleteContext]time.Duration{
		{}:                       maxLinger,
		{isLastInPipeline: true}: maxLinger,
		{BlockedOnDeletes: true}: minLinger,
		{BlockedOnDeletes: true, isLastInPipeline: true}:                0,
		{locksGroup: true, RoundTrip: roundTrip}:                        roundTrip,
		{locksGroup: true, RoundTrip: time.Second}:                      maxLinger,
		{locksGroup: true, isLastInPipeline: true}:                      0,
		{locksGroup: true, groupHasBacklog: true, QueueDrained: true}:   0,
		{locksGroup: true, groupHasBacklog: true, RoundTrip: roundTrip}: roundTrip,
	} {
		if actual := computeDeleteLinger(c, maxLinger); actual != expected {
			t.Errorf("%+v: got %v, expected %v", c, actual, expected)
		}
	}
}

func TestDelaySearchFindsTheLongestAcceptedDelay(t *testing.T) {
	is := is.New(t)
	for limit := time.Duration(0); limit <= 13*time.Hour; limit += 7 * time.Minute {
		var search delaySearch
		attemptCount := 0
		for delay, found := maxVisibility, true; found; attemptCount++ {
			delay, found = search.recordAttempt(delay, delay <= limit)
		}
		is.True(search.accepted <= limit && search.accepted >= min(limit, maxVisibility)-delayPrecision)
		is.True(attemptCount <= 11)
		is.Equal(attemptCount == 1, limit >= maxVisibility)
	}
}

func TestHoldingEndsBeforeMaxLease(t *testing.T) {
	is := is.New(t)
	now := time.Unix(1e9, 0)
	is.Equal(ComputeHoldUntil(now, maxVisibility), now.Add(maxVisibility-5*time.Minute))
	is.Equal(ComputeHoldUntil(now, time.Minute), now.Add(45*second))
}

func TestRoundUp(t *testing.T) {
	for d, expected := range map[time.Duration]time.Duration{-second: 0, 0: 0, 1: second, second: second, second + 1: 2 * second} {
		is.New(t).Equal(roundUp(d, second), expected)
	}
}

func TestAnOverdueReservationHasTwiceTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		budget := ByteBudget{Limit: 100}
		for range 5 {
			go budget.Reserve(60, nil, time.Now().Add(second), 0)
		}
		time.Sleep(2 * second)
		is.Equal(budget.GetUsed(), 240)
		budget.Release(50)
		synctest.Wait()
		is.Equal(budget.GetUsed(), 250)
	})
}

func TestByteBudgetBlocksAtItsLimitUntilAReleaseOrABypass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		budget, bypass := ByteBudget{Limit: 100}, make(chan struct{})
		for range 4 {
			go budget.Reserve(60, bypass, time.Now().Add(time.Hour), 0)
		}
		synctest.Wait()
		is.Equal(budget.GetUsed(), 120)
		budget.Release(30)
		synctest.Wait()
		is.Equal(budget.GetUsed(), 150)
		close(bypass)
		synctest.Wait()
		is.Equal(budget.GetUsed(), 210)
	})
}
