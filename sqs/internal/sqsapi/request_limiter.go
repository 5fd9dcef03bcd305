package sqsapi

import (
	"container/list"
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// A request waits only if minReleaseCount others have ended within releaseWindow. At a lower rate the pool's own
	// traffic cannot saturate a core, and its connections may all be held by long polls.
	minReleaseCount = 16
	releaseWindow   = 40 * time.Millisecond
	// cpuSampleInterval is how often the CPU is sampled while requests wait.
	cpuSampleInterval = time.Millisecond
	// minIdleSampleCount is the number of consecutive idle samples from which the limit rises. Responses arrive in
	// clusters, so even a saturated process has short gaps.
	minIdleSampleCount = 3
	// increasePerCore is the largest increase of the limit for one sample and one core.
	increasePerCore = 16
	// maxRequestDelay bounds a request's wait in a process that is never idle.
	maxRequestDelay = 200 * time.Millisecond
	// maxIdleYieldTime is the longest time that the other runnable goroutines take if the CPU counts as idle.
	maxIdleYieldTime = 40 * time.Microsecond
)

// requestLimiter limits the concurrent requests of a busy connection pool, and so its connections. The limit rises while
// requests wait and the CPU has idle time, and never falls.
//
// net/http dials whenever no connection is idle. In a saturated process, the connections are busy only because their
// responses have not been read yet, and each dial takes another millisecond of CPU for its TLS handshake.
//
// Requests wait in one queue, so receives cannot start faster than the deletes of their messages.
type requestLimiter struct {
	isCPUIdle func() bool

	mu              sync.Mutex
	freeCount       int                        // the limit minus the requests in flight; zero if any request waits
	waiters         list.List                  // of a chan struct{} that is closed to admit the request
	releaseTimes    [minReleaseCount]time.Time // a ring of the latest ones
	oldestIndex     int                        // in releaseTimes
	isSampling      bool
	idleSampleCount int // consecutive
}

// acquire waits until a request may start, for maxRequestDelay at most, or until ctx ends. In each case the request
// counts as started, and a call of release must follow.
func (l *requestLimiter) acquire(ctx context.Context) {
	l.mu.Lock()
	if l.freeCount > 0 || l.waiters.Len() == 0 && !l.hasHighReleaseRate() {
		l.freeCount = max(l.freeCount-1, 0)
		l.mu.Unlock()
		return
	}
	admitted := make(chan struct{})
	waiter := l.waiters.PushBack(admitted)
	if !l.isSampling {
		l.isSampling = true
		time.AfterFunc(cpuSampleInterval, l.raiseLimit)
	}
	l.mu.Unlock()

	timeout := time.NewTimer(maxRequestDelay)
	defer timeout.Stop()
	select {
	case <-admitted:
		return
	case <-timeout.C:
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters.Remove(waiter) // which has no effect if it was admitted meanwhile
}

func (l *requestLimiter) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releaseTimes[l.oldestIndex], l.oldestIndex = time.Now(), (l.oldestIndex+1)%minReleaseCount
	if l.waiters.Len() == 0 {
		l.freeCount++
	} else {
		l.admitOldest()
	}
}

func (l *requestLimiter) hasHighReleaseRate() bool {
	return time.Since(l.releaseTimes[l.oldestIndex]) < releaseWindow
}

func (l *requestLimiter) admitOldest() { close(l.waiters.Remove(l.waiters.Front()).(chan struct{})) }

// raiseLimit runs on a timer, because a sample at the time of a request would nearly always find the CPU busy.
func (l *requestLimiter) raiseLimit() {
	isIdle := l.isCPUIdle()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.idleSampleCount++; !isIdle {
		l.idleSampleCount = 0
	}
	if l.idleSampleCount >= minIdleSampleCount || !l.hasHighReleaseRate() {
		for range min(l.waiters.Len(), increasePerCore*runtime.GOMAXPROCS(0)) {
			l.admitOldest()
		}
	}
	if l.isSampling = l.waiters.Len() > 0; l.isSampling {
		time.AfterFunc(cpuSampleInterval, l.raiseLimit)
	}
}

func (l *requestLimiter) countWaiting() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiters.Len()
}

// cpuSampleMu keeps the limiters of several clients from counting each other's samples as load.
var cpuSampleMu sync.Mutex

// sampleCPUIdle reports whether next to no work waits for a core. Timers expire in clusters, so it first yields to the
// goroutines that woke together with its own. Under load that can take long, so no request's timeout depends on it.
func sampleCPUIdle() bool {
	cpuSampleMu.Lock()
	defer cpuSampleMu.Unlock()
	yieldedAt := time.Now()
	runtime.Gosched()
	if time.Since(yieldedAt) > maxIdleYieldTime {
		return false
	}
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() < uint64(runtime.GOMAXPROCS(0))
}
