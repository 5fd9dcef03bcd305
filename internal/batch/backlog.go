package batch

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

// maxRetryLinger is the maximum linger time of an entry after its backoff.
const maxRetryLinger = 10 * time.Millisecond

type entry[E any] struct {
	value        E
	size         int
	failureCount int
	unitID       uint64        // adjacent entries with the same unitID are sent in one request
	lingerUntil  time.Duration // on the batcher's clock
}

// retryGroup holds the entries that share one backoff.
type retryGroup[E any] struct {
	retryAt time.Duration
	entries []entry[E]
}

// backlog holds the entries that are not in flight, and forms batches from them. Retries precede new entries, so that
// an entry does not exhaust its retry time behind later ones.
type backlog[E any] struct {
	maxEntries int

	retryQueue   []retryGroup[E] // in backoff, sorted by retryAt
	dueRetries   []entry[E]
	newEntries   []entry[E]
	flushedCount int // the number of leading newEntries that no longer linger

	// partial summarizes a prefix of the ready entries, so that filling a batch one entry at a time takes linear time.
	partial readySummary
}

type readySummary struct {
	entryCount, byteCount int
	lingerDeadline        time.Duration
}

func (l *backlog[E]) isEmpty() bool { return l.getReadyCount() == 0 && len(l.retryQueue) == 0 }

func (l *backlog[E]) getReadyCount() int { return len(l.dueRetries) + len(l.newEntries) }

// getReadyEntry indexes dueRetries followed by newEntries.
func (l *backlog[E]) getReadyEntry(index int) *entry[E] {
	if index < len(l.dueRetries) {
		return &l.dueRetries[index]
	}
	return &l.newEntries[index-len(l.dueRetries)]
}

func (l *backlog[E]) flush() {
	l.flushedCount, l.partial = len(l.newEntries), readySummary{}
	for i := range l.dueRetries {
		l.dueRetries[i].lingerUntil = 0
	}
}

func (l *backlog[E]) addEntry(e entry[E]) {
	// Batches are sliced off the front, so append alone would grow a new array from one entry for each batch.
	if len(l.newEntries) == cap(l.newEntries) {
		l.newEntries = slices.Grow(l.newEntries, max(len(l.newEntries), l.maxEntries))
	}
	l.newEntries = append(l.newEntries, e)
}

// takeBatch removes and returns the next batch if it is full, its linger time has ended or skipLinger is true, and
// otherwise returns nil. The batch exceeds maxBytes only if it is a single unit. The caller owns it.
func (l *backlog[E]) takeBatch(now time.Duration, maxBytes int, skipLinger bool) []entry[E] {
	for len(l.retryQueue) > 0 && l.retryQueue[0].retryAt <= now {
		l.dueRetries = append(l.dueRetries, l.retryQueue[0].entries...)
		l.retryQueue[0] = retryGroup[E]{}
		l.retryQueue, l.partial = l.retryQueue[1:], readySummary{}
	}
	summary := l.summarizeReady()
	isFull := summary.entryCount == l.maxEntries || summary.byteCount > maxBytes && l.getBatchLength(maxBytes) < l.getReadyCount()
	if summary.entryCount == 0 || !isFull && !skipLinger && l.flushedCount == 0 && summary.lingerDeadline > now {
		return nil
	}
	count := l.getBatchLength(maxBytes)
	l.partial = readySummary{}
	retryCount := min(count, len(l.dueRetries))
	retries, batch := takePrefix(&l.dueRetries, retryCount), takePrefix(&l.newEntries, count-retryCount)
	l.flushedCount = max(l.flushedCount-len(batch), 0)
	if retryCount == 0 {
		return batch
	}
	defer clear(retries)
	defer clear(batch)
	return slices.Concat(retries, batch)
}

func takePrefix[E any](entries *[]entry[E], count int) []entry[E] {
	prefix := (*entries)[:count:count]
	*entries = (*entries)[count:]
	return prefix
}

// getBatchLength returns the number of ready entries in the next request: whole units, and at least one unit.
func (l *backlog[E]) getBatchLength(maxBytes int) int {
	var unitStart, byteCount int
	for i := range l.getReadyCount() {
		e := l.getReadyEntry(i)
		if i > 0 && e.unitID != l.getReadyEntry(i-1).unitID {
			unitStart = i
		}
		byteCount += e.size
		if unitStart > 0 && (i >= l.maxEntries || byteCount > maxBytes) {
			return unitStart
		}
	}
	return l.getReadyCount()
}

// summarizeReady covers the ready entries, up to maxEntries of them.
func (l *backlog[E]) summarizeReady() readySummary {
	s := &l.partial
	if s.entryCount == 0 {
		s.lingerDeadline = never
	}
	for ; s.entryCount < min(l.getReadyCount(), l.maxEntries); s.entryCount++ {
		e := l.getReadyEntry(s.entryCount)
		s.byteCount, s.lingerDeadline = s.byteCount+e.size, min(s.lingerDeadline, e.lingerUntil)
	}
	return *s
}

// getNextBatchTime returns the earliest time at which takeBatch, which has just returned nil, can return a batch.
func (l *backlog[E]) getNextBatchTime() time.Duration {
	if len(l.retryQueue) > 0 {
		return min(l.summarizeReady().lingerDeadline, l.retryQueue[0].retryAt)
	}
	return l.summarizeReady().lingerDeadline
}

// scheduleRetries holds failed entries for their backoff. Those with the same failureCount share one delay, so that
// an outage does not split batches into single entries.
func (l *backlog[E]) scheduleRetries(failed []entry[E], now time.Duration, policy backoff.Policy, linger time.Duration) {
	slices.SortStableFunc(failed, func(a, b entry[E]) int { return a.failureCount - b.failureCount })
	for len(failed) > 0 {
		retryAt, count := now+policy.ComputeDelay(failed[0].failureCount), 0
		for ; count < len(failed) && failed[count].failureCount == failed[0].failureCount; count++ {
			failed[count].lingerUntil = retryAt + min(linger, maxRetryLinger)
		}
		index, _ := slices.BinarySearchFunc(l.retryQueue, retryAt, func(group retryGroup[E], target time.Duration) int {
			return cmp.Compare(group.retryAt, target)
		})
		l.retryQueue = slices.Insert(l.retryQueue, index, retryGroup[E]{retryAt, failed[:count]})
		failed = failed[count:]
	}
}
