package simtest_test

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
)

const (
	sampleInterval = time.Second
	// maxIdleTime is how long a message that is not exempt may wait while no callback runs. It exceeds the sum of a graph's short
	// timers and a few round trips.
	maxIdleTime = 3 * time.Second
	// maxLatency is how long a message may wait in all, apart from its exemptions, whatever fails around it.
	maxLatency = time.Minute
	// maxIntakePause is how long a source whose new messages all fail may pause.
	maxIntakePause = 20 * time.Second
	// maxProbeInterval is the longest time between two calls of a stage that is down.
	maxProbeInterval = 10 * time.Second
	// maxTenantProbeInterval is the same for the new messages of a tenant that is down.
	maxTenantProbeInterval = time.Minute
	// suspendedVisibility is the step in which the lease of a suspended message is extended.
	suspendedVisibility = 4 * time.Minute
	// maxBackoff and maxSnooze are the longest delays that a simulated consumer requests.
	maxBackoff, maxSnooze = time.Minute, 90 * time.Second
)

// The checks that have exemptions. The test fails unless each is active in four fifths of the seeds.
const (
	checkStall         = "stall"
	checkLatency       = "latency"
	checkInFlight      = "in flight"
	checkMissingDelete = "missing delete"
)

// progress is how long a message has waited without an exemption.
type progress struct{ latency, idleTime time.Duration }

// monitorProgress checks the liveness of every message until the simulation ends.
func (sim *simulation) monitorProgress() {
	for throttledCount := 0; sleep(sim.ctx, sampleInterval) == nil; {
		stats, count := sim.in.Stats(), throttledCount
		if sim.Limits.CallsPerSecond > 0 && sim.FIFO {
			count = sim.server.Requests().Throttled
		}
		sim.withLock(func() {
			if count > throttledCount { // a throttled extension or delete can be retried too late
				throttledCount = count
				sim.disturbAll(sampleInterval)
			}
			sim.sampleProgress(stats)
		})
	}
}

func (sim *simulation) sampleProgress(stats sqstest.Stats) {
	now, failedCount := sim.getElapsedTime(), 0
	for _, m := range sim.messages {
		if !m.deleted && stats.DeadLettered > 0 && sim.dead.containsBody(m.getBody()) && sim.MaxReceives > 0 {
			m.deleted = true
		}
		// A message that a keyed stage has queued or hidden behind a failed one is in flight too.
		if !m.deleted && (m.failedUntil > now || m.blockedUntil > now && len(m.deliveries) > 0) {
			failedCount++
		}
	}
	if slices.ContainsFunc(sim.consumerInstances, (*consumer).isStopping) {
		sim.disturbAll(sampleInterval)
	}
	// SQS delivers nothing while failed messages fill its quota.
	if quota := sim.Limits.MaxInFlight; quota > 0 && (failedCount >= quota || failedCount > 0 && sim.Model == randomFailures && stats.InFlight >= quota) {
		sim.delayAll(sampleInterval)
	}
	sim.applyExemptions()
	isIdle := sim.running == 0 && now-sim.lastActivity >= sampleInterval && now > sim.intakePausedUntil
	isFull := sync.OnceValue(func() bool { return slices.ContainsFunc(sim.consumerInstances, (*consumer).isFullOfSuspended) })
	for _, m := range sim.messages {
		if m.deleted || !m.isSent || now <= max(m.lateUntil, sim.allLateUntil)+sampleInterval || m.latency >= maxIdleTime && isFull() {
			m.idleTime = 0
			continue
		}
		if m.latency += sampleInterval; m.latency > maxLatency+now/50 {
			sim.reportDelay(checkLatency, m, stats)
		}
		if m.idleTime += sampleInterval; !isIdle {
			m.idleTime = 0
		} else if m.idleTime > maxIdleTime {
			sim.reportDelay(checkStall, m, stats)
		}
	}
}

// reportDelay ends the simulation, since the message would be reported at each sample.
func (sim *simulation) reportDelay(check string, m *message, stats sqstest.Stats) {
	source := sim.consumerInstances[len(sim.consumerInstances)-1].pipeline.HealthSnapshot().Stages[0]
	sim.reportMessageViolation(check, m, "message %d has waited for %v without a cause, and no callback has run for %v; queue: %+v; "+
		"the last source holds %d, of which %d are suspended, is paused: %v, and has the counters %v",
		m.id, m.latency, m.idleTime, stats, source.Holding, source.Held, source.Paused, source.Counters)
	sim.abort()
}

// isFullOfSuspended reports whether suspended items are all that a Take still needs, or whether those that cannot be hidden have exceeded the
// bound, and have filled the source or a keyed stage.
func (c *consumer) isFullOfSuspended() bool {
	if !c.endedAt.IsZero() {
		return false
	}
	snapshots := c.pipeline.HealthSnapshot().Stages
	if source := snapshots[0]; c.takeCounts != nil && source.Held > 0 && source.Held+int(source.Counters["deleted"]) >= slices.Min(c.takeCounts) {
		return true
	} else if c.Bound == 0 {
		return false
	}
	return c.PoisonCount > c.Bound && snapshots[0].Held >= c.Bound+c.maxInFlight ||
		snapshots[0].Held > 0 && slices.ContainsFunc(snapshots, func(s stream.StageSnapshot) bool {
			return slices.Contains([]string{"GroupBy", "GroupRuns", "LimitBy", "Dedup"}, s.Kind) && s.Holding > 2*c.Bound
		})
}

// isStopping reports whether the consumer may have started to stop, and has no successor yet.
func (c *consumer) isStopping() bool {
	return (c.endsUnobserved || !c.drainStartedAt.IsZero()) && (c.endedAt.IsZero() || time.Since(c.endedAt) <= restartDelay)
}

// checkRedeliveries checks that a message returns to the queue only for a cause that concerns it. That fails if a delete or an
// extension is missing, or if a message is released for another's failure.
func (sim *simulation) checkRedeliveries() {
	for _, r := range sim.in.History() {
		m, previous := sim.findMessage(r.Body), time.Duration(-1)
		for _, e := range r.Events {
			at := e.At.Sub(sim.startTime)
			switch {
			case e.Kind != sqstest.Received && e.Kind != sqstest.DeadLettered:
			case previous >= 0 && !m.mayReturnBetween(previous, at):
				sim.reportMessageViolation(checkMissingDelete, m, "message %d was %s at %v, although nothing had disturbed its delivery at %v", m.id, e.Kind, at, previous)
			default:
				previous = at
			}
		}
	}
}

// checkInFlight is called with the number of messages that c's source holds. Only suspended messages may exceed its limit, and only
// up to the bound.
func (c *consumer) checkInFlight(heldCount int) {
	suspendedCount := 0
	for _, m := range c.messages {
		if (m.mayBeSuspended || m.mayLoseCompanion()) && (!m.deleted || time.Since(m.deletedAt) < maxFaultTime) { // its delete may not be confirmed yet
			suspendedCount++
		}
	}
	c.countCoverage(activePrefix + checkInFlight)
	if c.Bound > 0 {
		suspendedCount = min(suspendedCount, c.Bound)
	}
	if heldCount > c.maxInFlight+suspendedCount {
		c.reportViolation(checkInFlight, "%s holds %d messages, of which at most %d are suspended", c.name, heldCount, suspendedCount)
	}
}

// mayLoseCompanion reports whether m shares a batch with a message whose lease a fault may have ended. It then waits for a local retry.
func (m *message) mayLoseCompanion() bool {
	return slices.ContainsFunc(addCompanions(slices.Clone(m.deliveries)), func(d *delivery) bool { return d.mayLoseLease })
}

// countActiveChecks is called when a callback starts on m. A check is active in a seed if it applies to a message at such a moment.
func (sim *simulation) countActiveChecks(m *message) {
	now := sim.getElapsedTime()
	if now >= max(m.lateUntil, sim.allLateUntil) {
		sim.countCoverage(activePrefix + checkStall)
		sim.countCoverage(activePrefix + checkLatency)
	}
	if !m.mayReturnBetween(now, now) {
		sim.countCoverage(activePrefix + checkMissingDelete)
	}
}
