package engine

import (
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
)

// Stage is one node of a pipeline. Its exported fields are set while the graph is built.
type Stage struct {
	Pipeline   *Pipeline
	Name, Kind string
	IsNamed    bool // Name comes from an option
	Options    OptionSet
	Properties Properties // of all its inputs together
	Hints      Hints
	Source     *Source // nil unless the stage is a source
	// Controller is the operator's object for changes at run time.
	Controller any

	Lifecycle Lifecycle
	Activity  Activity
	Workers   WorkerPool
	Metrics   Metrics
	// LastSuccessTime is the pipeline's LastReceiveTime when the stage last succeeded, which is cheaper than the clock.
	LastSuccessTime atomic.Int64

	index           int
	demand          stageDemand
	kindIndex       int // among the stages of its kind that have a generated name
	inputs, outputs []link
	predecessor     *Stage // a stage that feeds this source by other means than an edge
	successor       *Stage // the source whose predecessor this stage is
	onStart         []func()
	onBuildError    []func()
	checks          []func() error
	retries         retryCounts

	// The initial arrays of the slices above. Allocations dominate the time of a short pipeline.
	firstInput, firstOutput [1]link
	firstOnStart            [1]func()
}

// retryCounts are the items that have re-entered a stage's input.
type retryCounts struct {
	readCount             atomic.Uint64
	readyCount, busyCount atomic.Int32
}

// Hints tell sources and keyed stages upstream how a stage consumes items.
type Hints struct {
	// HasCallback is true if the stage calls a user function that has a context.
	HasCallback bool
	// ManualAck is true if user code holds the items, and may keep them until its input closes.
	ManualAck bool
	// ReadsAhead is true if the stage needs the messages that it cannot start yet, in order to choose among them.
	ReadsAhead bool
	// PrioritizesInputs is true if the stage prefers some of its inputs.
	PrioritizesInputs bool
	// InputWeights, if not nil, says that the stage merges its inputs, whose sources divide its demand in these proportions.
	InputWeights []int
	// Concurrency, if positive, replaces the worker count when queues upstream are sized.
	Concurrency int
	// BatchSize, if positive, is the number of inputs in one full output.
	BatchSize int
	// Broadcasts is true if the stage writes each input to every output.
	Broadcasts bool
	// CombinesInputs is true if one output can need any number of inputs.
	CombinesInputs bool
	// CountRemaining, if not nil, returns how many items the stage still accepts, including the unsettled ones it has read.
	CountRemaining func() int
}

func (s *Stage) String() string { return "stage " + strconv.Quote(s.Name) }

// GetLogger returns the pipeline's logger, with the stage's name.
func (s *Stage) GetLogger() *slog.Logger {
	logger := s.Pipeline.Logger
	if s.Pipeline.Name != "" {
		logger = logger.With("pipeline", s.Pipeline.Name)
	}
	return logger.With("stage", s.Name)
}

// OnStart adds start to what Run calls after it has validated the graph. It must not block.
func (s *Stage) OnStart(start func()) { s.onStart = append(s.onStart, start) }

// OnBuildError adds cleanUp to what Run calls instead of starting an invalid graph.
func (s *Stage) OnBuildError(cleanUp func()) { s.onBuildError = append(s.onBuildError, cleanUp) }

// AddGraphCheck has Run call check on the complete graph, and return its error instead of starting.
func (s *Stage) AddGraphCheck(check func() error) { s.checks = append(s.checks, check) }

// AddBuildErrors records errors for Run to return. It ignores nil errors.
func (s *Stage) AddBuildErrors(errs ...error) {
	for _, err := range errs {
		if err != nil {
			s.Pipeline.addBuildError(s.WrapError(err))
		}
	}
}

// WrapError adds the stage's name to err.
func (s *Stage) WrapError(err error) error { return fmt.Errorf("%s: %w", s, err) }

// Release settles an item that the stage will not process.
func (s *Stage) Release(handle ack.Handle) {
	s.Metrics.Released.Add(1)
	ack.Settle(handle, s.Lifecycle.GetReleaseStatus())
}

// GetConcurrency returns the number of items that the stage processes at once.
func (s *Stage) GetConcurrency() int {
	if s.Hints.Concurrency > 0 {
		return s.Hints.Concurrency
	}
	return s.Workers.Max
}
