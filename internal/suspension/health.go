// Package suspension is the failure policy: a failure counts as an attempt only while other messages succeed. Otherwise its
// message is suspended, and retried in the stage that failed.
//
// The package has no clock, lock or goroutine. Package delivery supplies the facts, and acts on the decisions.
package suspension

import (
	"cmp"
	"time"
)

const (
	// DefaultMaxStreak is the streak from which a stage is unhealthy.
	DefaultMaxStreak = 3

	// A stage is also unhealthy if more than maxFailures of its last sampleCount first results are failures. Behind keys the
	// limit is higher, because a suspended message blocks its key.
	sampleCount      = 100
	maxFailures      = 4
	maxKeyedFailures = 25
	// maxBatchSamples is the most results that a successful batch counts as.
	maxBatchSamples = 10

	// A stage is down, and cannot work, after a streak of downStreak messages and downTime without any success.
	downStreak = 10
	downTime   = 10 * time.Second
)

// ID identifies a message in all its deliveries.
type ID uint64

// Health is what a stage, or one tenant in a stage, knows from the first result of each message. Later results of a message that
// has failed say nothing about the stage, since the message may be poison.
type Health struct {
	// SuccessCount and SucceededAt cover all successes, not only first results.
	SuccessCount uint64
	SucceededAt  time.Time

	maxStreak, maxFailures int
	samples                [sampleCount]bool // a ring; true is a failure
	sampleIndex            int
	failureCount           int

	streak          int // the messages that have failed since a new one last succeeded
	streakNumber    uint32
	streakStartedAt time.Time
	records         Recent[record]
}

type record struct {
	hasFailed    bool   // alone
	streakNumber uint32 // of the streak that it is in, or zero
}

// NewHealth returns the facts of a stage that has not failed yet. recordCount is its [Recent.Size].
func NewHealth(maxStreak int, hasKeys bool, recordCount int) *Health {
	h := &Health{maxStreak: maxStreak, maxFailures: maxFailures, streakNumber: 1, records: Recent[record]{Size: recordCount}}
	if hasKeys {
		h.maxFailures = maxKeyedFailures
	}
	return h
}

// IsHealthy reports whether a failure is probably the message's own.
func (h *Health) IsHealthy() bool { return !h.HasLongStreak() && h.failureCount <= h.maxFailures }

// HasLongStreak reports whether the streak alone makes the stage unhealthy.
func (h *Health) HasLongStreak() bool { return h.streak >= h.maxStreak }

// GetStreak returns the number of messages that have failed since a new one last succeeded, and when the first of them did.
func (h *Health) GetStreak() (messageCount int, startedAt time.Time) {
	return h.streak, h.streakStartedAt
}

// IsClean reports whether further successes would change nothing.
func (h *Health) IsClean() bool { return h.streak == 0 && h.failureCount == 0 }

// IsDown reports whether the stage cannot work, as opposed to failing for a few messages.
func (h *Health) IsDown(now time.Time) bool {
	return h.streak >= downStreak && now.Sub(h.streakStartedAt) >= downTime && now.Sub(h.SucceededAt) >= downTime
}

// HasFailed reports whether the message is known to have failed alone.
func (h *Health) HasFailed(id ID) bool { return h.records.Get(id).hasFailed }

// RecordSuccess records a call in which messageCount messages have succeeded. isPartial says that other members of its batch have
// failed. Each of those is a result of its own, so the successes then count in full.
func (h *Health) RecordSuccess(now time.Time, messageCount int, getID func(index int) ID, isPartial bool) {
	h.SuccessCount++
	h.SucceededAt = now
	for i := range messageCount {
		if h.HasFailed(getID(i)) {
			continue
		}
		count := min(messageCount, maxBatchSamples)
		if isPartial {
			count = min(messageCount, sampleCount)
		}
		for range count {
			h.addSample(false)
		}
		h.streak, h.streakNumber = 0, h.streakNumber+1
		return
	}
	for i := range messageCount {
		if id := getID(i); h.records.Get(id).streakNumber == h.streakNumber {
			h.records.Set(id, record{hasFailed: true})
			h.streak--
		}
	}
}

// Evidence is one failed call.
type Evidence struct {
	ID      ID   // of its first message
	IsAlone bool // it had no other message
	// IsFirst says that this is the first failure of one of its messages in this stage.
	IsFirst bool
	// IsRetry says that its messages have already failed in a batch, and IsOvertaken that another call has succeeded since.
	IsRetry, IsOvertaken bool
}

// RecordFailure records a failed call, and reports whether it says something new about the stage.
func (h *Health) RecordFailure(now time.Time, e Evidence) (isNew bool) {
	r := h.records.Get(e.ID)
	if isNew = e.IsFirst && (e.IsAlone || !e.IsRetry); isNew {
		if h.streak == 0 {
			h.streakStartedAt = now
		}
		if (!e.IsRetry || !e.IsOvertaken) && r.streakNumber != h.streakNumber {
			h.streak, r.streakNumber = h.streak+1, h.streakNumber
		}
		if e.IsAlone {
			h.addSample(true)
		}
	}
	r.hasFailed = r.hasFailed || e.IsAlone
	h.records.Set(e.ID, r)
	return isNew
}

func (h *Health) addSample(isFailure bool) {
	if h.samples[h.sampleIndex] {
		h.failureCount--
	}
	if h.samples[h.sampleIndex] = isFailure; isFailure {
		h.failureCount++
	}
	h.sampleIndex = (h.sampleIndex + 1) % sampleCount
}

// defaultRecentSize is several times the bound on suspended messages.
const defaultRecentSize = 5 * MaxMessages

// Recent is a map that keeps at least the last Size entries that were set, and at most twice as many. The zero value is empty, and
// has the default size.
type Recent[V any] struct {
	Size         int
	newer, older map[ID]V
}

// Get returns the value for id, or the zero value.
func (r *Recent[V]) Get(id ID) V {
	if value, ok := r.newer[id]; ok {
		return value
	}
	return r.older[id]
}

// Set stores value for id.
func (r *Recent[V]) Set(id ID, value V) {
	if r.newer == nil || len(r.newer) >= cmp.Or(r.Size, defaultRecentSize) {
		r.newer, r.older = map[ID]V{}, r.newer
	}
	r.newer[id] = value
}
