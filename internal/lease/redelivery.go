package lease

import (
	"maps"
	"time"
)

// redeliveryBucketWidth is the precision of a [redeliveryIndex]. It bounds the index to a few thousand entries.
const redeliveryBucketWidth = 10 * time.Second

// redeliveryIndex maps a redelivery time, rounded up, to the earliest SentAt of the messages that were left on the queue
// until then. After that time a message may have been finished by another consumer, so its entry is dropped.
type redeliveryIndex map[int64]time.Time

func getRedeliveryBucket(t time.Time) int64 { return t.UnixNano() / int64(redeliveryBucketWidth) }

func (index redeliveryIndex) add(now, sentAt, redeliverAt time.Time) {
	bucket := getRedeliveryBucket(redeliverAt) + 1
	if earliest, found := index[bucket]; found {
		sentAt = minTime(sentAt, earliest)
	} else {
		index.dropExpired(now)
	}
	index[bucket] = sentAt
}

func (index redeliveryIndex) dropExpired(now time.Time) {
	maps.DeleteFunc(index, func(bucket int64, _ time.Time) bool { return bucket < getRedeliveryBucket(now) })
}

// recordRedelivery records that l's message stays on the queue, in flight until redeliverAt. The caller holds the lock.
func (t *Table) recordRedelivery(l *Lease, redeliverAt time.Time) {
	if t.IsOrdered && redeliverAt.After(t.groupLockedUntil) {
		t.groupLockedUntil = redeliverAt
	}
	t.redeliveries.add(time.Now(), l.SentAt, redeliverAt)
}

// GetGroupLockedUntil returns the latest time until which a failed message of this source blocks its FIFO group.
func (t *Table) GetGroupLockedUntil() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.groupLockedUntil
}

// FindOldestSentAt returns the earliest SentAt of the messages that are leased, or that failed here and await their
// redelivery. It returns zero if there is none.
func (t *Table) FindOldestSentAt() (oldest time.Time) {
	include := func(sentAt time.Time) {
		if oldest.IsZero() || !sentAt.IsZero() && sentAt.Before(oldest) {
			oldest = sentAt
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.redeliveries.dropExpired(time.Now())
	for _, sentAt := range t.redeliveries {
		include(sentAt)
	}
	for l := range t.schedule.listLeases {
		include(l.SentAt)
	}
	return oldest
}
