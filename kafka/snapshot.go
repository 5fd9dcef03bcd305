package kafka

import (
	"time"
)

// getCounters returns the source's counters. The backlog is the lag of the assigned partitions, from the offset that would be
// committed now to the end of the log. It is omitted while the end of a partition is unknown.
func (t *tracker) getCounters() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	counters := map[string]int64{
		"backlog_in_flight": int64(t.inFlight.count), "held_bytes": int64(t.inFlight.bytes), "lost_records": t.lostCount,
		"received": t.deliveredCount, "oldest_age_ms": 0, "stuck_partitions": 0,
	}
	lag, isLagKnown := int64(0), len(t.partitions) > 0
	for _, p := range t.partitions {
		counters["held_bytes"] += int64(p.staged.bytes - p.staged.count*recordOverhead)
		if p.first != nil {
			counters["oldest_age_ms"] = max(counters["oldest_age_ms"], time.Since(p.first.timestamp).Milliseconds())
		}
		if p.isStuck {
			counters["stuck_partitions"]++
		}
		offset := p.getCommitOffset().Offset
		if offset < 0 {
			offset = p.logStart
		}
		lag, isLagKnown = lag+max(0, p.logEnd-offset), isLagKnown && p.logEnd >= 0 && !p.isDeleted
	}
	if isLagKnown {
		counters["backlog_visible"] = lag
		if !t.listedAt.IsZero() {
			counters["backlog_age_ms"] = time.Since(t.listedAt).Milliseconds()
		}
	}
	return counters
}

// listBacklog implements the argument of broker.Source.SetPartitioned.
func (s *source) listBacklog() map[string]int64 {
	if !s.wasAssigned.Load() {
		return map[string]int64{"": 0}
	}
	offsets := map[string]int64{}
	s.tracker.mu.Lock()
	defer s.tracker.mu.Unlock()
	for id, p := range s.tracker.partitions {
		if offset, ok := p.findNextOffset(); ok {
			offsets[id.String()] = offset
		}
	}
	return offsets
}

// findNextOffset returns the first offset that is not settled and that no failing record holds back, if there is one.
func (p *partition) findNextOffset() (offset int64, ok bool) {
	failingKeys := map[string]bool{}
	for r := p.first; r != p.firstStaged; r = r.next {
		if !r.isFailing() && !failingKeys[r.Key] {
			return r.position.Offset, true
		}
		failingKeys[r.Key] = r.Key != ""
	}
	isHeldBack := len(failingKeys) > 0 && (p.isAtLimit || p.firstStaged == nil && p.isPaused)
	if p.firstStaged != nil {
		return p.firstStaged.position.Offset, !isHeldBack
	}
	return max(p.position.Offset, p.logStart), p.hasBacklog() && !isHeldBack
}

// reportStuckRecords logs each record, once, that has delayed its partition's commit for stuckAfter while it was retried or
// later ones were done. One that only waits for a worker delays nothing.
func (s *source) reportStuckRecords() {
	stuckOffsets := map[partitionID]int64{}
	s.tracker.mu.Lock()
	for id, p := range s.tracker.partitions {
		switch first := p.first; {
		case first == p.firstStaged || !first.isFailing() && p.doneEnd.Offset <= first.position.Offset:
			p.delayOffset, p.isStuck = -1, false
		case first.position.Offset != p.delayOffset:
			p.delayOffset, p.delayedSince, p.isStuck = first.position.Offset, time.Now(), false
		case !p.isStuck && time.Since(p.delayedSince) >= s.stuckAfter:
			p.isStuck, stuckOffsets[id] = true, p.delayOffset
		}
	}
	s.tracker.mu.Unlock()
	for id, offset := range stuckOffsets {
		s.stage.GetLogger().Warn("an unfinished record blocks its partition's commit", "partition", id.String(), "offset", offset, "for", s.stuckAfter)
	}
}
