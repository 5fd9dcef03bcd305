package backoff

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
)

func TestDelayDoublesUpToMaxWithJitterAndNoOverflow(t *testing.T) {
	is := is.New(t)
	policy := Policy{Base: time.Second, Max: time.Minute}
	for failureCount, nominal := range map[int]time.Duration{
		0: time.Second, 1: time.Second, 3: 4 * time.Second, 7: time.Minute, 64: time.Minute, math.MaxInt: time.Minute,
	} {
		distinct := map[time.Duration]bool{}
		for range 100 {
			delay := policy.ComputeDelay(failureCount)
			is.True(nominal/2 <= delay && delay <= nominal)
			distinct[delay] = true
		}
		is.True(len(distinct) > 1)
	}
}

func TestZeroPolicyHasNoDelay(t *testing.T) {
	is.New(t).Equal(Policy{}.ComputeDelay(5), time.Duration(0))
}

func TestSleepEndsAfterTheDelayOrWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		policy, start := Policy{Base: time.Minute, Max: time.Hour}, time.Now()
		is.NoErr(policy.Sleep(t.Context(), 2))
		is.True(time.Since(start) >= time.Minute && time.Since(start) <= 2*time.Minute)

		cause := errors.New("shutdown")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		is.Equal(policy.Sleep(ctx, 1), cause)
	})
}
