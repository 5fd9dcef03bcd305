package kafka

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

const (
	// pauseDelay is how long a full partition may stop all polling before it is paused, if no other partition needs records.
	// A pause discards what the client has buffered for the partition, so it is worth its cost only if the partition is slow.
	pauseDelay = 200 * time.Millisecond
	// maxPrefetchBytes limits what a partition needs to have staged, where its share would allow more.
	maxPrefetchBytes = 2 << 20
	// maxStagedBytes limits what is staged for a partition while others need records, where its budget would allow more.
	maxStagedBytes = 8 * maxPrefetchBytes
)

// budget divides a limit among the partitions. Half is reserved for them in equal shares. The other half is a pool, of which a
// partition may use as much as is still free, so a blocked one takes at most half of the pool and nothing of another's share.
//
// Suspended records extend the pool. Their partitions are not known, so each partition is credited with all of them.
type budget struct{ share, freePool, suspended int }

func newBudget(limit, suspended, partitionCount int) budget {
	share := max(1, limit/2/max(1, partitionCount))
	return budget{share: share, freePool: limit - share*partitionCount + suspended, suspended: suspended}
}

// charge accounts for what one partition uses. Every partition is charged before the first call of getAvailable.
func (b *budget) charge(used int) { b.freePool -= max(0, used-b.share) }

// getAvailable returns how much a partition may add to used, if competitorCount partitions add at once.
func (b *budget) getAvailable(used, competitorCount int) int {
	pooled := max(0, used-b.share-b.suspended)
	return max(0, b.share-used) + max(0, b.freePool-pooled)/(competitorCount+1)
}

// admitRecords appends the staged records that the limit allows to messages, one of each partition in turn.
func (t *tracker) admitRecords(messages []*broker.Message[*kgo.Record], suspendedCount int) []*broker.Message[*kgo.Record] {
	type quota struct {
		partition *partition
		count     int
	}
	quotas := make([]quota, 0, 16)
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := newBudget(t.limit.count, suspendedCount, len(t.partitions))
	for _, p := range t.partitions {
		p.isAtLimit = false
		if counts.charge(p.inFlight.count); p.firstStaged != nil && !p.isRevoking {
			quotas = append(quotas, quota{partition: p})
		}
	}
	for i, q := range quotas {
		quotas[i].count = min(q.partition.staged.count, counts.getAvailable(q.partition.inFlight.count, len(quotas)))
		q.partition.isAtLimit = quotas[i].count == 0
	}
	for turn := 0; len(quotas) > 0; turn++ {
		quotas = slices.DeleteFunc(quotas, func(q quota) bool { return q.count <= turn })
		for _, q := range quotas {
			// The shares exceed the limit if there are more partitions than it allows records, and the records of an earlier
			// assignment may exceed a share. So only a partition with nothing in flight passes the limit.
			p, r := q.partition, q.partition.firstStaged
			if t.inFlight.count >= t.limit.count+suspendedCount && p.inFlight.count > 0 {
				continue
			}
			p.firstStaged, messages = r.next, append(messages, &r.Message)
			p.staged.add(-1, -r.Size-recordOverhead)
			p.inFlight.add(1, r.Size)
			t.inFlight.add(1, r.Size)
			t.deliveredCount++
		}
	}
	return messages
}

// fetchPlan is what the source may fetch at one moment.
type fetchPlan struct {
	toPause, toResume []partitionID
	// partitionBytes is how much one response should have for a partition.
	partitionBytes int
	// pollBytes is how much one poll may take, even if it all belongs to one partition.
	pollBytes int
	canPoll   bool
	// needsRecords says that a partition has few records staged, and is not full.
	needsRecords bool
	// isAtCapacity says that some records can be delivered or fetched only after others are settled.
	isAtCapacity bool
}

// planFetches decides which partitions are fetched. batchBytes is the size in memory of a large batch. The client's buffer holds
// more records of the partition unfinished, which a pause would discard. isPipelineIdle says that the pipeline has no delivered
// record to start.
//
// Each pause also discards the partition's part of the response in transit, which is then fetched again. So a partition is paused
// only when it is full, and resumed only when it needs records. Between those levels, it receives what is polled for others.
func (t *tracker) planFetches(suspendedBytes, batchBytes int, unfinished partitionID, isPipelineIdle bool) (plan fetchPlan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// One poll can take a partition half of a share beyond its budget, so a quarter of the limit stays outside the budget.
	sizes := newBudget(t.limit.bytes-t.limit.bytes/4, suspendedBytes, len(t.partitions))
	countShare := newBudget(t.limit.count, 0, len(t.partitions)).share
	totalBytes, isAnyStarved := t.inFlight.bytes, false
	t.mustCopy = false
	for _, p := range t.partitions {
		sizes.charge(p.inFlight.bytes + p.staged.bytes)
		totalBytes += p.staged.bytes
		isAnyStarved = isAnyStarved || p.fullSince.IsZero() && p.inFlight.count+p.staged.count <= countShare/2 && p.hasBacklog()
		t.mustCopy = t.mustCopy || p.first != nil && t.fetchedBytes-p.first.fetchedBytes > maxSharedBytes
	}
	plan.partitionBytes, plan.canPoll = min(maxStagedBytes/2, (sizes.share+1)/2), totalBytes < t.limit.bytes+suspendedBytes
	prefetchBytes := min(maxPrefetchBytes, plan.partitionBytes)
	if plan.pollBytes = sizes.getAvailable(sizes.share, 1); len(t.partitions) == 0 {
		plan.partitionBytes, plan.needsRecords = 0, true // the client may fetch before the plan for its first assignment is made
	}
	now := time.Now()
	for id, p := range t.partitions {
		usedBytes := p.inFlight.bytes + p.staged.bytes
		availableBytes, needsRecords := sizes.getAvailable(usedBytes, 1), p.staged.bytes < prefetchBytes
		// Beyond its share, a partition is fetched only if its part of a response, which is at least one batch, would fit.
		isNearLimit := usedBytes > sizes.share && availableBytes < max(batchBytes, plan.partitionBytes) || p.staged.bytes >= maxStagedBytes
		isFull := availableBytes == 0 || isNearLimit && id != unfinished || p.isPaused && !needsRecords
		plan.isAtCapacity = plan.isAtCapacity || isFull || p.firstStaged != nil
		if !isFull {
			plan.pollBytes, plan.needsRecords = min(plan.pollBytes, availableBytes), plan.needsRecords || needsRecords
			if p.isPaused {
				plan.toResume = append(plan.toResume, id)
			}
			p.isPaused, p.fullSince = false, time.Time{}
			continue
		}
		if p.fullSince.IsZero() {
			p.fullSince = now
		}
		if !p.isPaused && (isAnyStarved || now.Sub(p.fullSince) >= pauseDelay) {
			p.isPaused, plan.toPause = true, append(plan.toPause, id)
		}
		plan.canPoll = plan.canPoll && p.isPaused
	}
	plan.pollBytes, plan.isAtCapacity = max(plan.pollBytes, prefetchBytes), plan.isAtCapacity || !plan.canPoll
	t.notifiesOnSettle = plan.isAtCapacity && isPipelineIdle
	return plan
}
