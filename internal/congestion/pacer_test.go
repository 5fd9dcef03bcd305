package congestion_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/matryer/is"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/congestion"
)

var epoch = time.Unix(1e9, 0)

// simulatePacers lets each pacer start up to 2,000 requests a second for duration, and counts the results.
func simulatePacers(pacers []congestion.Pacer, start time.Time, duration time.Duration, isAccepted func(time.Time) bool) (acceptedCount, throttledCount float64) {
	random := rand.New(rand.NewPCG(1, 2))
	for now := start; now.Sub(start) < duration; now = now.Add(500 * time.Microsecond) {
		for _, i := range random.Perm(len(pacers)) {
			if pacers[i].GetDelay(now) > 0 {
				continue
			}
			pacers[i].RecordStart(now)
			accepted := isAccepted(now)
			pacers[i].RecordResult(now, !accepted)
			if accepted {
				acceptedCount++
			} else {
				throttledCount++
			}
		}
	}
	return acceptedCount, throttledCount
}

func TestPacersUseAQuotaWithFewThrottledRequests(t *testing.T) {
	for _, c := range []struct{ pacerCount, quota int }{{1, 300}, {1, 30}, {1, 1500}, {10, 300}} {
		bucket := rate.NewLimiter(rate.Limit(c.quota), c.quota)
		accepted, throttled := simulatePacers(make([]congestion.Pacer, c.pacerCount), epoch, time.Minute,
			func(now time.Time) bool { return bucket.AllowN(now, 1) })
		if usage, share := accepted/float64(60*c.quota), throttled/(accepted+throttled); usage < 0.95 || share > 0.1 {
			t.Errorf("%+v: used %.2f of the quota with %.3f of the requests throttled", c, usage, share)
		}
	}
}

func TestPacerIgnoresSporadicThrottling(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	accepted, throttled := simulatePacers(make([]congestion.Pacer, 1), epoch, 10*time.Second,
		func(time.Time) bool { return random.Float64() > 0.02 })
	is.New(t).Equal(accepted+throttled, 20_000.0)
}

func TestPacerProbesDuringAnOutageAndRecoversWithinSeconds(t *testing.T) {
	is := is.New(t)
	pacers := make([]congestion.Pacer, 1)
	_, throttled := simulatePacers(pacers, epoch, time.Minute, func(time.Time) bool { return false })
	is.True(throttled > 250 && throttled < 350)

	acceptAll := func(time.Time) bool { return true }
	simulatePacers(pacers, epoch.Add(time.Minute), 4*time.Second, acceptAll)
	accepted, _ := simulatePacers(pacers, epoch.Add(time.Minute+4*time.Second), time.Second, acceptAll)
	is.Equal(accepted, 2000.0)
}
