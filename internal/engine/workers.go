package engine

import (
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ack"
)

// MaxWorkers replaces any larger number of workers, so that the capacities that are derived from it cannot overflow.
const MaxWorkers = 1 << 24

// idleCheckInterval is how long workers must be unneeded before they exit. One idle worker always stays.
const idleCheckInterval = 10 * time.Second

// WorkerPool is the goroutines that read one edge. They start when they are needed, and exit when they are idle.
type WorkerPool struct {
	// Max is the most workers that the stage can ever have.
	Max int

	spawn    func()
	activity *Activity

	// The lock is the edge's, and guards the remaining fields. It is nil unless Max is above one.
	mu              *sync.Mutex
	idleReaderCount *int
	limit           int
	spawnedCount    int
	minIdleCount    int         // the lowest idleReaderCount since the last idle check
	surplusCount    int         // idle workers that have yet to exit
	idleCheckTimer  *time.Timer // nil while there is only one worker
}

// StartWorkers has loop run on up to stage.Workers.Max goroutines, each with its own copy of reader. If loop panics,
// failItem is called with the item that it last read, and loop is called again.
func StartWorkers[T any](reader *Reader[T], loop func(*Reader[T]), failItem func(*ack.Item[T], error)) {
	stage, edge := reader.stage, reader.edge
	pool := &stage.Workers
	if pool.Max == 1 {
		stage.OnStart(func() { reader.startWorker(loop, failItem) })
		return
	}
	pool.mu, pool.idleReaderCount, pool.limit, pool.activity = &edge.mu, &edge.idleReaderCount, pool.Max, &stage.Activity
	pool.spawn = func() {
		worker := new(*reader)
		worker.pool, worker.isIdle = pool, true
		worker.startWorker(loop, failItem)
	}
	stage.OnStart(func() {
		edge.mu.Lock()
		pool.reserveWorker()
		edge.mu.Unlock()
		pool.spawn()
	})
}

func (r *Reader[T]) startWorker(loop func(*Reader[T]), failItem func(*ack.Item[T], error)) {
	r.stage.Activity.Go(func() { loop(r) }, func(err error) bool {
		item := r.takeCurrent()
		if item != nil {
			failItem(item, err)
			if r.onSkip != nil {
				r.onSkip()
			}
		}
		return item != nil
	})
}

// reserveWorker accounts for a new idle worker if there is none and the limit allows one. The caller holds the lock,
// and must call spawn after true.
func (p *WorkerPool) reserveWorker() bool {
	if *p.idleReaderCount > 0 || p.spawnedCount >= p.limit {
		return false
	}
	*p.idleReaderCount++
	if p.spawnedCount++; p.spawnedCount > 1 && p.idleCheckTimer == nil {
		p.idleCheckTimer = time.AfterFunc(idleCheckInterval, p.checkIdleWorkers)
	}
	return true
}

// checkIdleWorkers ends as many workers as were idle during the whole interval. Idle workers take turns, so under a light
// load no single one waits for long. One timer for the pool is also much cheaper than one for each wait.
func (p *WorkerPool) checkIdleWorkers() {
	_, hasExited := p.activity.getState()
	p.mu.Lock()
	p.surplusCount, p.minIdleCount = max(p.minIdleCount-1, 0), *p.idleReaderCount
	hasSurplus := p.surplusCount > 0
	if p.spawnedCount > 1 && !hasExited {
		p.idleCheckTimer.Reset(idleCheckInterval)
	} else {
		p.idleCheckTimer = nil
	}
	p.mu.Unlock()
	if hasSurplus {
		p.activity.Wake()
	}
}

// stopIdleChecks keeps the timer from retaining a pipeline that has ended. The caller holds the lock.
func (p *WorkerPool) stopIdleChecks() {
	if p.idleCheckTimer != nil {
		p.idleCheckTimer.Stop()
	}
}

// SetLimit changes how many workers may run. Surplus workers exit after their current items.
func (p *WorkerPool) SetLimit(limit int) error {
	if limit < 1 || limit > p.Max {
		return fmt.Errorf("limit is %d: it must be from 1 to %d, which is the maximum that stream.Workers set", limit, p.Max)
	}
	if p.Max == 1 {
		return nil
	}
	p.mu.Lock()
	p.limit = limit
	mustSpawn := p.spawnedCount > 0 && p.reserveWorker()
	p.mu.Unlock()
	if mustSpawn {
		p.spawn()
	}
	p.activity.Wake()
	return nil
}

func (p *WorkerPool) getLimit() int {
	if p.mu == nil {
		return p.Max
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limit
}

// mustRetire reports whether the calling worker must exit. The caller holds the lock.
func (p *WorkerPool) mustRetire(isIdle bool) bool {
	return p.spawnedCount > p.limit || p.surplusCount > 0 && isIdle && *p.idleReaderCount > 1
}

// retireAndUnlock ends the worker. The caller holds the edge's lock.
func (r *Reader[T]) retireAndUnlock() {
	pool := r.pool
	pool.spawnedCount, pool.surplusCount = pool.spawnedCount-1, max(pool.surplusCount-1, 0)
	r.isEnded = true
	r.clearBuffer()
	wakeReader := r.isIdle && (r.leaveIdleReaders() || pool.mustRetire(true)) || r.edge.canStartRetry()
	r.edge.mu.Unlock()
	if wakeReader {
		r.stage.Activity.Wake()
	}
}
