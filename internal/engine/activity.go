package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/failure"
)

// wakeSignal wakes one goroutine. A notification that nobody waits for is kept for the next waiter.
type wakeSignal struct {
	tokens    chan struct{}
	isPending atomic.Bool // true from the notification until the woken goroutine counts as busy
}

func (s *wakeSignal) notify() {
	if !s.isPending.Load() && s.isPending.CompareAndSwap(false, true) {
		s.tokens <- struct{}{} // never blocks, because isPending admits one token at a time
	}
}

// Activity owns a stage's goroutines, and accounts for which of them are busy. A goroutine is idle while it waits
// for input or for capacity downstream. The clock is read only at those transitions, never for each item.
type Activity struct {
	stage          *Stage
	inputSignal    wakeSignal
	capacitySignal wakeSignal                 // unusable until the stage has an output
	monitors       atomic.Pointer[[]*Monitor] // copied on write
	version        atomic.Uint64              // incremented at each transition between idle and busy

	mu             sync.Mutex
	goroutineCount int
	busyCount      int
	hasExited      bool
	busyTime       time.Duration // summed over the goroutines
	updatedAt      time.Duration
	changedAt      time.Duration // of the last change of busyCount
}

func (a *Activity) initialize(stage *Stage) {
	a.stage, a.inputSignal.tokens = stage, make(chan struct{}, 1)
	a.goroutineCount = 1 // for start, so that the stage cannot end before all its goroutines have started
}

// start calls the stage's OnStart functions.
func (a *Activity) start() {
	for _, start := range a.stage.onStart {
		start()
	}
	a.mu.Lock()
	a.removeGoroutineAndUnlock()
}

// Go runs loop in a goroutine of the stage. The stage ends, and closes its outputs, with its last goroutine. After that, Go reports false.
//
// If loop panics or calls runtime.Goexit, recoverLoop is called with the error in a new goroutine. If it returns true,
// loop is called again. Otherwise, or if recoverLoop is nil, the pipeline stops with the error.
func (a *Activity) Go(loop func(), recoverLoop func(error) bool) (isStarted bool) {
	if isStarted = a.addGoroutine(); isStarted {
		go a.supervise(loop, recoverLoop, nil)
	}
	return isStarted
}

func (a *Activity) supervise(loop func(), recoverLoop func(error) bool, crash error) {
	hasReturned := false
	defer func() {
		if hasReturned {
			a.mu.Lock()
			a.addBusy(-1)
			a.removeGoroutineAndUnlock()
			return
		}
		go a.supervise(loop, recoverLoop, failure.NewPanicError(recover())) // Goexit cannot be stopped
	}()
	if crash == nil || recoverLoop != nil && recoverLoop(crash) {
		loop()
	} else {
		FailStage(a.stage, crash)
	}
	hasReturned = true
}

func (a *Activity) addGoroutine() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.hasExited {
		a.goroutineCount++
		a.addBusy(+1)
	}
	return !a.hasExited
}

func (a *Activity) removeGoroutineAndUnlock() {
	a.goroutineCount--
	isLast := a.goroutineCount == 0
	a.hasExited = isLast
	a.mu.Unlock()
	if isLast {
		for _, output := range a.stage.outputs {
			output.Close()
		}
	}
	a.notifyMonitors(true)
	if isLast {
		a.stage.Pipeline.recordExit(a.stage)
	}
}

// Wake ends a Wait, or the next one.
func (a *Activity) Wake() { a.inputSignal.notify() }

// Wait blocks until input arrives, Wake is called, a stop starts or timeout fires. timeout may be nil. Wait reports
// false if timeout fired, and may return true spuriously.
func (a *Activity) Wait(timeout <-chan time.Time) bool {
	return a.waitForSignal(&a.inputSignal, timeout)
}

func (a *Activity) waitForSignal(signal *wakeSignal, timeout <-chan time.Time) (isSignaled bool) {
	a.markIdle(signal == &a.capacitySignal)
	isSignaled = true
	if timeout == nil {
		<-signal.tokens
	} else {
		select {
		case <-signal.tokens:
		case <-timeout:
			isSignaled = false
		}
	}
	a.MarkBusy()
	if isSignaled {
		signal.isPending.Store(false)
	}
	return isSignaled
}

// MarkIdle records that the calling goroutine starts to wait for another stage. MarkBusy must follow.
func (a *Activity) MarkIdle() { a.markIdle(false) }

func (a *Activity) markIdle(isBlocked bool) {
	a.mu.Lock()
	a.addBusy(-1)
	isLast := a.busyCount <= 0
	a.mu.Unlock()
	a.notifyMonitors(isLast || isBlocked)
}

// MarkBusy ends a MarkIdle.
func (a *Activity) MarkBusy() {
	a.mu.Lock()
	a.addBusy(+1)
	a.mu.Unlock()
}

func (a *Activity) addBusy(delta int) {
	now := a.stage.Pipeline.GetUptime()
	a.busyTime += time.Duration(max(a.busyCount, 0)) * (now - a.updatedAt)
	a.updatedAt = now
	if a.busyCount += delta; delta != 0 {
		a.changedAt = now
		a.version.Add(1)
	}
}

// activitySample is an Activity at one moment.
type activitySample struct {
	at, changedAt, busyTime time.Duration
	busyCount               int
}

func (a *Activity) takeSample() activitySample {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addBusy(0)
	return activitySample{a.updatedAt, a.changedAt, a.busyTime, max(a.busyCount, 0)}
}

func (a *Activity) getState() (isBusy, hasExited bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.busyCount > 0, a.hasExited
}

func (a *Activity) addMonitor(monitor *Monitor) {
	a.mu.Lock()
	defer a.mu.Unlock()
	monitors := []*Monitor{monitor}
	if existing := a.monitors.Load(); existing != nil {
		monitors = append(monitors, *existing...)
	}
	a.monitors.Store(&monitors)
}

func (a *Activity) notifyMonitors(mayBeIdle bool) {
	if monitors := a.monitors.Load(); monitors != nil {
		for _, monitor := range *monitors {
			if mayBeIdle || monitor.watchesEachWorker {
				monitor.notifyIfEnabled()
			}
		}
	}
}
