package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/suspension"
)

const (
	// defaultDrainTimeout, with the grace period and settlementTimeout, ends within Kubernetes' default of 30 s.
	defaultDrainTimeout = 25 * time.Second
	// maxDrainTimeout replaces any longer timeout, so that the times derived from it cannot overflow.
	maxDrainTimeout = 10 * 365 * 24 * time.Hour
)

// State is the stage of a pipeline's life.
type State string

// The states, in order.
const (
	Built    State = "built"
	Running  State = "running"
	Stopping State = "stopping"
	Stopped  State = "stopped"
)

// Pipeline is a graph of stages that runs once. Its exported fields are read-only.
type Pipeline struct {
	Facade              *Facade
	Name                string
	Logger              *slog.Logger
	DrainTimeout        time.Duration
	Interceptors        []Interceptor
	HasOutageProtection bool
	SuspensionBound     int                             // of each source, in messages
	Backoff             func(attempt int) time.Duration // of the option Redeliver, or nil
	// WorkContext is the context of callbacks, which only a hard stop ends. It is nil before Run.
	WorkContext context.Context
	// LastReceiveTime is when a broker last delivered messages, in Unix nanoseconds.
	LastReceiveTime atomic.Int64
	// RetryState belongs to package delivery, which sets it at the first failure.
	RetryState atomic.Value

	epoch             time.Time
	hasDrainTimeout   bool // DrainTimeout comes from an option
	cancelsWorkAtStop bool
	// Intake ends first, with each stage's drain context; then work; then settlement. All carry the values of Run's.
	values     context.Context
	cancelWork context.CancelCauseFunc

	stopping         chan struct{} // closed when a stop starts, for any reason
	finished         chan struct{} // closed when every stage and task has ended
	services         serviceGroup
	isHalted         atomic.Bool
	unprocessedCount atomic.Int64 // local items that were read and then released

	mu              sync.Mutex
	stages          []*Stage
	buildErrors     []error
	state           State
	runningCount    int // stages and tasks that have not ended
	requiredSources int // those that have not ended; see isRequiredSource
	isFlushing      bool
	deadline        time.Time
	err             error
}

// Facade hides a Pipeline's fields and methods. stream.Pipeline shares its definition.
type Facade struct{ pipeline Pipeline }

// GetPipeline returns the pipeline behind f, or nil.
func (f *Facade) GetPipeline() *Pipeline {
	if f == nil {
		return nil
	}
	return &f.pipeline
}

// NewPipeline returns an empty pipeline.
func NewPipeline(options []Option) *Pipeline {
	facade := new(Facade)
	p := &facade.pipeline
	p.Facade = facade
	set := newOptionSet(options)
	p.Name = NameSetting.Get(&set, "")
	p.Logger = LoggerSetting.Get(&set, slog.Default())
	p.DrainTimeout = min(DrainTimeoutSetting.Get(&set, defaultDrainTimeout), maxDrainTimeout)
	p.hasDrainTimeout = DrainTimeoutSetting.Get(&set, -1) >= 0
	p.Interceptors = set.ListInterceptors()
	p.HasOutageProtection = !NoOutageProtectionSetting.Get(&set, false)
	p.SuspensionBound = SuspensionBoundSetting.Get(&set, suspension.MaxMessages)
	p.Backoff = RedeliverSetting.Get(&set, nil)
	p.epoch, p.state, p.stages = time.Now(), Built, make([]*Stage, 0, 8)
	p.stopping, p.finished = make(chan struct{}), make(chan struct{})
	for _, err := range set.listErrors() {
		p.addBuildError(fmt.Errorf("pipeline: %w", err))
	}
	return p
}

type pipelineKey struct{}

// IsStopping reports whether ctx is derived from a context of a pipeline whose drain or hard stop has started.
func IsStopping(ctx context.Context) bool {
	p, ok := ctx.Value(pipelineKey{}).(*Pipeline)
	if ok {
		_, ok = p.getTimeLeft()
	}
	return ok
}

// GetUptime returns the time since the pipeline was created. It is cheaper than time.Now.
func (p *Pipeline) GetUptime() time.Duration { return time.Since(p.epoch) }

// Run validates the graph and runs it to its end.
func (p *Pipeline) Run(ctx context.Context) error {
	if err := p.prepare(ctx); err != nil {
		return err
	}
	defer p.cancelWork(errHalted)

	if ctx.Err() != nil {
		p.Drain(nil)
	}
	for _, stage := range slices.Backward(p.stages) { // readers start before their writers
		stage.Activity.start()
	}

	var abandonedErr error
	select {
	case <-ctx.Done():
		p.Drain(nil)
		abandonedErr = p.waitForStages(ctx)
	case <-p.stopping:
		abandonedErr = p.waitForStages(ctx)
	case <-p.finished:
		p.beginStop()
	}
	p.stopServices()
	return p.finishRun(ctx, abandonedErr)
}

func (p *Pipeline) prepare(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != Built {
		return errors.New("a pipeline must come from stream.New, and runs once: build another to run again")
	}
	if p.err = p.validate(); p.err != nil {
		p.state = Stopped
		for _, stage := range p.stages {
			for _, cleanUp := range stage.onBuildError {
				cleanUp()
			}
		}
		return p.err
	}
	p.state, p.runningCount = Running, len(p.stages)
	p.values = context.WithValue(context.WithoutCancel(ctx), pipelineKey{}, p)
	p.WorkContext, p.cancelWork = context.WithCancelCause(p.values)
	for _, stage := range p.stages {
		if isRequiredSource(stage) {
			p.requiredSources++
		}
	}
	return nil
}

// isRequiredSource reports whether the best-effort sources keep running until stage ends. A source with a predecessor ends
// only after that stage's own sources, which may be best-effort.
func isRequiredSource(stage *Stage) bool {
	return stage.Source != nil && !stage.Source.isBestEffort && stage.predecessor == nil
}

func (p *Pipeline) finishRun(ctx context.Context, abandonedErr error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = Stopped
	if count := p.unprocessedCount.Load(); count > 0 && p.err != nil {
		p.err = fmt.Errorf("%w (%d items were read but not processed)", p.err, count)
	}
	if abandonedErr != nil {
		p.err = errors.Join(p.err, abandonedErr)
	}
	if p.err == nil && slices.ContainsFunc(p.stages, isCutShort) {
		p.err = ctx.Err()
	}
	return p.err
}

// recordExit is called when a stage has ended, or with nil when a task has.
func (p *Pipeline) recordExit(stage *Stage) {
	p.mu.Lock()
	p.runningCount--
	isLast, isLastSource, isFlushing := p.runningCount == 0, false, p.isFlushing
	if stage != nil && isRequiredSource(stage) {
		p.requiredSources--
		isLastSource = p.requiredSources == 0
	}
	p.mu.Unlock()
	if isLastSource {
		for _, other := range p.stages {
			if other.Source != nil && other.Source.isBestEffort {
				other.Lifecycle.Drain()
			}
		}
	}
	if isFlushing {
		p.haltIfFlushed()
	}
	if isLast {
		close(p.finished)
	}
}

// RunTask runs task in a goroutine that counts like a stage: brokers keep accepting outcomes until it returns. It
// reports false, and does not run task, if the stages have already ended.
func (p *Pipeline) RunTask(task func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.runningCount == 0 || p.isHalted.Load() {
		return false
	}
	p.runningCount++
	go func() {
		defer p.recordExit(nil)
		task()
	}()
	return true
}

// FindStage returns the stage with the given name, or nil.
func (p *Pipeline) FindStage(name string) *Stage {
	p.mu.Lock()
	defer p.mu.Unlock()
	if index := slices.IndexFunc(p.stages, func(stage *Stage) bool { return stage.Name == name }); index >= 0 {
		return p.stages[index]
	}
	return nil
}
