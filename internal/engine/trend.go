package engine

import (
	"slices"
	"time"
)

const (
	// maxReadingAge is the age at which a backlog no longer gives a trend. It exceeds the sources' refresh intervals.
	maxReadingAge = 15 * time.Second
	// Readings are kept at least minReadingInterval apart, and a trend needs two that are minTrendInterval apart.
	minReadingInterval = 2 * time.Second
	minTrendInterval   = 9 * time.Second
	// A trend covers trendWindow or, if snapshots are rarer than that, at most maxTrendInterval.
	trendWindow      = time.Minute
	maxTrendInterval = 6 * time.Minute
	// minTrendChange is the smallest change of a backlog, in messages, that is not noise.
	minTrendChange = 20
)

// Trend is the direction of a backlog. The zero value means that it is unknown.
type Trend string

// The known trends.
const (
	Growing   Trend = "growing"
	Steady    Trend = "steady"
	Shrinking Trend = "shrinking"
)

type backlogReading struct {
	at    time.Duration // the pipeline's uptime
	count int64
}

// backlogHistory is the readings of a source's backlog that snapshots have seen, oldest first.
type backlogHistory []backlogReading

// update records the backlog in counters, and returns its trend and its change in messages a minute.
func (h *backlogHistory) update(counters map[string]int64, now time.Duration) (trend Trend, changePerMinute float64) {
	count, isKnown := counters["backlog_visible"]
	latest := backlogReading{now - time.Duration(counters["backlog_age_ms"])*time.Millisecond, count}
	if !isKnown {
		return "", 0
	}
	*h = slices.DeleteFunc(*h, func(r backlogReading) bool { return latest.at-r.at > maxTrendInterval })
	if len(*h) == 0 || latest.at-(*h)[len(*h)-1].at >= minReadingInterval {
		*h = append(*h, latest)
	}
	end := slices.IndexFunc(*h, func(r backlogReading) bool { return latest.at-r.at < minTrendInterval })
	if end <= 0 || now-latest.at > maxReadingAge {
		return "", 0
	}
	start := slices.IndexFunc(*h, func(r backlogReading) bool { return latest.at-r.at <= trendWindow })
	return computeTrend((*h)[min(start, end-1):end], latest)
}

// computeTrend takes the direction from the last earlier reading, so that it turns as soon as a burst does. It takes the
// size from all of them, so that a slow change adds up.
func computeTrend(earlier []backlogReading, latest backlogReading) (trend Trend, changePerMinute float64) {
	previous := earlier[len(earlier)-1]
	change := latest.count - previous.count
	changePerMinute = float64(change) / (latest.at - previous.at).Minutes()
	for _, r := range earlier {
		if change > 0 && latest.count-r.count >= minTrendChange {
			return Growing, changePerMinute
		}
		if change < 0 && r.count-latest.count >= minTrendChange && latest.count > 0 {
			return Shrinking, changePerMinute
		}
	}
	return Steady, 0
}
