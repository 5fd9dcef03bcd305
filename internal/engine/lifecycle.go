package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
)

// The flags of a lifecycle. A running stage has none, so one load for each item rules out all of them.
const (
	draining uint32 = 1 << iota
	halted
	paused
	inputAbandoned       // the stage must not start another item, but finishes those in progress
	canceledByDownstream // no later stage accepts its items any more
	requiresAllOutputs   // no canceled output of the stage is optional
	outOfTime            // an item that starts now would probably outlast the drain timeout
)

// Lifecycle is a stage's progress toward its end.
type Lifecycle struct {
	stage *Stage
	flags atomic.Uint32

	mu                 sync.Mutex
	drain, input, halt lazyContext
	onHalt             func()
}

// lazyContext is a cancelable context that is allocated only if it is used.
type lazyContext struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func (l *Lifecycle) has(flags uint32) bool { return l.flags.Load()&flags != 0 }

// IsDraining reports whether a drain or a hard stop has started.
func (l *Lifecycle) IsDraining() bool { return l.has(draining | halted) }

// IsHalted reports whether the stage must release everything that it holds.
func (l *Lifecycle) IsHalted() bool { return l.has(halted) }

// IsInputAbandoned reports whether the stage must not start another item.
func (l *Lifecycle) IsInputAbandoned() bool { return l.has(halted | inputAbandoned) }

// GetReleaseStatus returns the status of an item that the stage releases.
func (l *Lifecycle) GetReleaseStatus() ack.Status {
	if l.has(canceledByDownstream) {
		return ack.Canceled
	}
	return ack.Released
}

// GetDrainContext returns a context that ends when IsDraining becomes true. The pipeline must have started.
func (l *Lifecycle) GetDrainContext() context.Context { return l.getContext(&l.drain, draining|halted) }

// GetInputContext returns a context that ends when IsInputAbandoned becomes true. The pipeline must have started.
func (l *Lifecycle) GetInputContext() context.Context {
	return l.getContext(&l.input, inputAbandoned|halted)
}

// GetHaltContext returns a context that ends when IsHalted becomes true. The pipeline must have started.
func (l *Lifecycle) GetHaltContext() context.Context { return l.getContext(&l.halt, halted) }

func (l *Lifecycle) getContext(lazy *lazyContext, endFlags uint32) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lazy.ctx == nil {
		lazy.ctx, lazy.cancel = context.WithCancel(l.stage.Pipeline.values)
		if l.has(endFlags) {
			lazy.cancel()
		}
	}
	return lazy.ctx
}

func (l *Lifecycle) cancelContext(lazy *lazyContext) {
	l.mu.Lock()
	cancel := lazy.cancel
	l.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

// Drain starts the drain of this stage alone.
func (l *Lifecycle) Drain() {
	l.flags.Or(draining)
	l.cancelContext(&l.drain)
	l.stage.Activity.Wake()
}

func (l *Lifecycle) haltStage() {
	l.flags.Or(halted)
	l.cancelContext(&l.halt)
	l.Drain()
	l.abandonInputs()
	if l.onHalt != nil {
		l.onHalt()
	}
}

func (l *Lifecycle) abandonInputs() {
	l.flags.Or(inputAbandoned)
	l.cancelContext(&l.input)
	for _, input := range l.stage.inputs {
		input.abandon()
	}
}
