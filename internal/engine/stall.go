package engine

import "time"

// A stage is stalled when it has been busy without progress for stallLatencyFactor times its mean latency, and for at
// least minStallTime. Until it has finished an item its latency is unknown, and firstItemStallTime applies. Its jobs may
// always be long, so such a stall is not trouble before firstItemTroubleTime.
const (
	stallLatencyFactor   = 10
	minStallTime         = 30 * time.Second
	firstItemStallTime   = time.Minute
	firstItemTroubleTime = 15 * time.Minute
)

// stallDetector finds how long a stage has made no progress, with no work for each item and no timer. Its times are the
// pipeline's uptime, and the lock of the stage's Metrics guards it.
type stallDetector struct {
	itemCount  uint64 // read and emitted, at the previous snapshot
	observedAt time.Duration
	progressAt time.Duration
}

// estimateLastProgress returns when stage or a stage next to it last started or stopped waiting. An edge holds only a few
// of a slow reader's items, so a stage that makes progress keeps waking its writer, unless that is busy anyway.
func estimateLastProgress(stage *Stage, own activitySample) time.Duration {
	progressAt := own.changedAt
	for _, writer := range listWriters(stage) {
		sample := writer.Activity.takeSample()
		if progressAt = max(progressAt, sample.changedAt); sample.busyCount > 0 {
			return own.at
		}
	}
	for _, reader := range listReaders(stage) {
		progressAt = max(progressAt, reader.Activity.takeSample().changedAt)
	}
	return min(progressAt, own.at)
}

// measureStall returns the StalledFor of snapshot. progressAt is an estimate, which is needed only if the counts have changed
// since the previous snapshot.
func (d *stallDetector) measureStall(snapshot *StageSnapshot, sample activitySample, progressAt time.Duration) time.Duration {
	if itemCount := snapshot.In + snapshot.Out; itemCount != d.itemCount {
		d.itemCount, d.progressAt = itemCount, max(progressAt, d.observedAt)
	}
	d.observedAt = sample.at
	if snapshot.Busy == 0 {
		d.progressAt = sample.at
		return 0
	}
	elapsed, threshold := sample.at-d.progressAt, firstItemStallTime
	if busyCount := uint64(snapshot.Busy); snapshot.In > busyCount {
		finishedTime := sample.busyTime - elapsed*time.Duration(busyCount)
		threshold = max(minStallTime, stallLatencyFactor*(finishedTime/time.Duration(snapshot.In-busyCount)))
	}
	if elapsed < threshold {
		return 0
	}
	return elapsed
}

// isBlockedByStall reports whether a stall keeps the stage from working. A stage still can if it has an idle worker and
// has read all its input.
func isBlockedByStall(snapshot *StageSnapshot) bool {
	isLatencyKnown := snapshot.In > uint64(snapshot.Busy)
	isBlocked := snapshot.Waiting > 0 || snapshot.Busy >= snapshot.WorkerLimit
	return snapshot.StalledFor > 0 && isBlocked && (isLatencyKnown || snapshot.StalledFor >= firstItemTroubleTime)
}
