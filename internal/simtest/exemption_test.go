package simtest_test

import (
	"slices"
	"time"
)

// period is an interval of the simulation's time.
type period struct{ from, until time.Duration }

// exemptions says when one message may be late. Each has a cause, and ends at a stated time.
type exemptions struct {
	lateUntil time.Duration // it may make no progress until then
	// failedUntil is lateUntil for a failure of its own, which also blocks the messages that share a key with it.
	failedUntil  time.Duration
	blockedUntil time.Duration // is lateUntil for the failure of a message that it waits for
	// redeliveryPeriods are the periods in which it may return to the queue.
	redeliveryPeriods []period
	mayBeSuspended    bool // so it may be in flight beyond the source's limit
}

// allowDelay lets m be late for duration.
func (sim *simulation) allowDelay(m *message, duration time.Duration) {
	m.lateUntil = max(m.lateUntil, sim.getElapsedTime()+duration)
}

// allowRedelivery also lets m return to the queue during that time.
func (sim *simulation) allowRedelivery(m *message, duration time.Duration) {
	now := sim.getElapsedTime()
	sim.allowDelay(m, duration)
	if last := len(m.redeliveryPeriods) - 1; last >= 0 && m.redeliveryPeriods[last].until >= now {
		m.redeliveryPeriods[last].until = max(m.redeliveryPeriods[last].until, now+duration)
	} else {
		m.redeliveryPeriods = append(m.redeliveryPeriods, period{now, now + duration})
	}
}

func (m *message) mayReturnBetween(from, until time.Duration) bool {
	return m.duplicated || slices.ContainsFunc(m.redeliveryPeriods, func(p period) bool { return p.from <= until && from <= p.until })
}

// delayAll is allowDelay for a cause that stops a whole consumer, such as a call that occupies its only worker. It covers each
// message that is on the queue during that time.
func (sim *simulation) delayAll(duration time.Duration) {
	sim.allLateUntil = max(sim.allLateUntil, sim.getElapsedTime()+duration)
}

// disturbAll is allowRedelivery for such a cause. The messages can be late for a further visibility timeout.
func (sim *simulation) disturbAll(duration time.Duration) {
	sim.allDisturbedUntil = max(sim.allDisturbedUntil, sim.getElapsedTime()+duration)
	sim.applyExemptions()
}

// getRetryTime returns the longest time from a failure of m until its next call: a suspended message's backoff, or the time for which
// it is hidden at the bound or in a drain.
func (sim *simulation) getRetryTime(m *message) time.Duration {
	receiveCount := 1
	for _, d := range m.deliveries {
		receiveCount = max(receiveCount, d.receiveCount)
	}
	if sim.getAttemptLimit() == 0 && !sim.hasDeadLetter && sim.Bound == 0 {
		return max(sim.Visibility, maxBackoff) + maxSnooze
	}
	retryTime := 8*time.Minute + time.Duration((receiveCount+1)*(receiveCount+1))*5*time.Minute + sim.Visibility
	if sim.hasTenants { // a tenant's messages wait for as long as it has been down
		retryTime += sim.getElapsedTime() * 3 / 2
	}
	return retryTime
}

// exemptFailed records that a call on parts has failed or snoozed. That also concerns the messages that share its outcome.
func (c *consumer) exemptFailed(parts []part) {
	for _, d := range addCompanions(mapSlice(parts, func(p part) *delivery { return p.delivery })) {
		// While its stage is down, only probes are made, and they may all be of other messages.
		retryTime := c.getRetryTime(d.message) + max(c.Outage.Start+c.Outage.Duration-c.getElapsedTime(), 0)
		d.failedUntil, d.mayBeSuspended = c.getElapsedTime()+retryTime, true
		c.allowRedelivery(d.message, retryTime)
		if !d.hasFailed { // new messages that all fail pause a source
			d.hasFailed, c.intakePausedUntil = true, c.getElapsedTime()+maxIntakePause+c.getElapsedTime()/50
		}
	}
	if c.breakerCooldown > 0 {
		c.allowCooldown()
		for _, m := range c.messages { // one that times out at the breaker is suspended without a call
			m.mayBeSuspended = m.mayBeSuspended || m.isSent
		}
	}
	c.applyExemptions()
}

// allowCooldown records that the consumer's breaker may let no callback through for one cooldown.
func (c *consumer) allowCooldown() {
	c.cooldownStart = c.getElapsedTime()
	c.delayAll(c.breakerCooldown + time.Second)
}

// recordCompanions records that parts have been in one item, so that a later failure of one can be that of all.
func recordCompanions(parts []part) {
	for _, p := range parts[1:] {
		if first := parts[0].delivery; p.delivery != first && !slices.Contains(p.companions, first) {
			p.companions, first.companions = append(p.companions, first), append(first.companions, p.delivery)
		}
	}
}

// addCompanions appends the deliveries that can share an outcome with any of deliveries.
func addCompanions(deliveries []*delivery) []*delivery {
	for i := 0; i < len(deliveries); i++ {
		for _, other := range deliveries[i].companions {
			if !slices.Contains(deliveries, other) {
				deliveries = append(deliveries, other)
			}
		}
	}
	return deliveries
}

// applyExemptions extends the causes that concern several messages to each of them.
func (sim *simulation) applyExemptions() {
	now := sim.getElapsedTime()
	var (
		blockers []*message
		blocked  []*delivery
	)
	for _, m := range sim.listAllMessages() {
		if m.failedUntil > now && !m.deleted {
			blockers = append(blockers, m)
		}
	}
	sim.updateKeyGroups()
	for _, m := range sim.listAllMessages() {
		if m.deleted {
			continue
		}
		if m.predecessor != nil && !m.predecessor.deleted { // SQS delivers nothing of a group before its first message
			m.lateUntil = max(m.lateUntil, m.predecessor.lateUntil)
		}
		if sim.allDisturbedUntil > now {
			sim.allowRedelivery(m, sim.allDisturbedUntil-now+max(sim.Visibility, suspendedVisibility))
		}
		if !slices.ContainsFunc(blockers, func(other *message) bool { return other != m && other.keyGroup == m.keyGroup }) {
			continue
		}
		if sim.exemptBlocked(m); len(m.deliveries) > 0 && len(sim.keyFuncs) > 0 {
			blocked = append(blocked, m.deliveries[len(m.deliveries)-1])
		}
	}
	for _, d := range addCompanions(blocked)[len(blocked):] { // the parts of one batch are settled together
		sim.exemptBlocked(d.message)
	}
}

// exemptBlocked records that m may wait behind a failed message until the next sample.
func (sim *simulation) exemptBlocked(m *message) {
	duration := 2 * sampleInterval
	if len(sim.keyFuncs) > 0 && (sim.Bound > 0 || sim.hasTenants) {
		duration = sim.getRetryTime(m) // at the bound, a keyed stage hides it
	}
	sim.allowRedelivery(m, duration)
	m.mayBeSuspended, m.blockedUntil = true, sim.getElapsedTime()+duration
}

// exemptIfTenantMayBeDown covers a tenant that stays down after its failed messages have gone. p then waits to be a probe, or is
// deferred if its source is near the bound.
func (sim *simulation) exemptIfTenantMayBeDown(p part, getTenant func(part) int) {
	const minStreak = 2 // with a Breaker
	failedCount := 0
	for _, m := range sim.messages {
		if m.failedUntil > 0 && getTenant(part{delivery: &delivery{message: m}}) == getTenant(p) {
			failedCount++
		}
	}
	if failedCount >= minStreak && sim.Bound > 0 {
		sim.exemptBlocked(p.message)
	} else if failedCount >= minStreak {
		sim.allowDelay(p.message, maxTenantProbeInterval+sampleInterval)
	}
}

func (sim *simulation) listAllMessages() []*message {
	if sim.secondaryMessages == nil {
		return sim.messages
	}
	return slices.Concat(sim.messages, sim.secondaryMessages)
}

// updateKeyGroups gives the same keyGroup to the messages that can wait for each other, through any chain of keys.
func (sim *simulation) updateKeyGroups() {
	messages, keyFuncs := sim.listAllMessages(), sim.keyFuncs
	if version := len(messages) + len(keyFuncs); version == sim.keyGroupVersion {
		return
	}
	sim.keyGroupVersion = len(messages) + len(keyFuncs)
	if sim.FIFO {
		keyFuncs = append(slices.Clip(keyFuncs), func(p part) int { return p.key })
	}
	parents := make([]int, len(messages))
	for i := range parents {
		parents[i] = i
	}
	findRoot := func(i int) int {
		for ; parents[i] != i; i = parents[i] {
			parents[i] = parents[parents[i]]
		}
		return i
	}
	for _, getKey := range keyFuncs {
		firstIndexes := map[int]int{}
		for i, m := range messages {
			key := getKey(part{delivery: &delivery{message: m}})
			if first, ok := firstIndexes[key]; ok {
				parents[findRoot(i)] = findRoot(first)
			} else {
				firstIndexes[key] = i
			}
		}
	}
	for i, m := range messages {
		m.keyGroup = findRoot(i)
	}
}

// addKeyFunc records that a stage can have a message wait for another with the same key.
func (c *consumer) addKeyFunc(getKey func(part) int) func(part) int {
	c.keyFuncs = append(c.keyFuncs, getKey)
	return getKey
}
