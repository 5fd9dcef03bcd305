package suspension

import "time"

const (
	// A source is slowed at the bound if its last slowedStreak new messages have all failed. It then takes one message for each
	// thousandth of the streak's age, and at most ten a second.
	slowedStreak      = 100
	minIntakeInterval = 100 * time.Millisecond
	// A message is fresh if it was sent less than freshAge ago, which shows that the queue has no backlog. When such messages
	// fail, the source pauses for up to maxFreshPause, so that other replicas receive them first.
	freshAge      = time.Second
	maxFreshPause = 20 * time.Second
)

// Intake paces a source whose new messages all fail. The zero value is a source that is not paused.
type Intake struct {
	// PausedUntil is when the source may receive again.
	PausedUntil time.Time

	streak          int // the new messages that have failed since one was last done
	streakStartedAt time.Time
}

// RecordFailure records the first failure of messageCount messages. sentAt is zero unless other replicas could receive them.
func (i *Intake) RecordFailure(now time.Time, messageCount int, sentAt time.Time) {
	if i.streak == 0 {
		i.streakStartedAt = now
	}
	if i.streak += messageCount; i.streak >= DefaultMaxStreak && !sentAt.IsZero() && now.Sub(sentAt) < freshAge {
		i.PausedUntil = getLatest(i.PausedUntil, now.Add(min(now.Sub(i.streakStartedAt)/4, maxFreshPause)))
	}
}

// HasReached reports whether the streak alone has reached bound, as it does when failed messages are hidden.
func (i *Intake) HasReached(bound int) bool { return i.streak >= bound }

// IsSlowed reports whether the source is slowed while it is at bound.
func (i *Intake) IsSlowed(bound int) bool { return i.streak >= min(slowedStreak, bound) }

// RecordSlowedReceive records that a slowed source has received messageCount messages.
func (i *Intake) RecordSlowedReceive(now time.Time, messageCount int) {
	interval := max(minIntakeInterval, now.Sub(i.streakStartedAt)/1000)
	i.PausedUntil = getLatest(i.PausedUntil, now).Add(time.Duration(messageCount) * interval)
}
