package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// minLoadInterval is the shortest interval that load and latency are measured over, when snapshots are frequent.
	minLoadInterval = 2 * time.Second
	// maxErrorLength bounds the text of a stage's last error, in characters.
	maxErrorLength = 1000
)

// Metrics are a stage's counters. An item that succeeds touches none of them: the positions of the edges count those.
type Metrics struct {
	Failed, Released, Discarded, DeadLettered atomic.Uint64

	mu           sync.Mutex
	settings     map[string]any
	reporters    []func(*StageSnapshot)
	healthChecks []func() error
	lastError    string
	lastErrorAt  time.Time
	older, newer loadSample
}

type loadSample struct {
	activitySample
	itemCount uint64
}

// Describe records one of the stage's effective settings.
func (m *Metrics) Describe(name string, value any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settings == nil {
		m.settings = map[string]any{}
	}
	m.settings[name] = value
}

// AddHealthCheck has check called for every snapshot of the stage. Its error says why the stage cannot work.
func (m *Metrics) AddHealthCheck(check func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.healthChecks = append(m.healthChecks, check)
}

// AddReporter has reporter amend the detailed snapshots of the stage.
func (m *Metrics) AddReporter(reporter func(*StageSnapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reporters = append(m.reporters, reporter)
}

// RecordFailure counts a failed item, and keeps its error.
func (m *Metrics) RecordFailure(err error) {
	m.Failed.Add(1)
	text := fmt.Sprintf("%.*s", maxErrorLength, err.Error())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastError, m.lastErrorAt = text, time.Now()
}

// StageSnapshot is one stage's metrics. Package stream documents the fields.
type StageSnapshot struct {
	Name            string            `json:"name"`
	Kind            string            `json:"kind"`
	Inputs          []string          `json:"inputs,omitempty"`
	Settings        map[string]string `json:"settings,omitempty"`
	Paused          bool              `json:"paused,omitempty"`
	PauseReason     string            `json:"pause_reason,omitempty"`
	In              uint64            `json:"in"`
	Out             uint64            `json:"out"`
	Failed          uint64            `json:"failed"`
	Released        uint64            `json:"released"`
	Discarded       uint64            `json:"discarded"`
	DeadLettered    uint64            `json:"dead_lettered"`
	Waiting         int               `json:"waiting"`
	Holding         int               `json:"holding"`
	Held            int               `json:"held,omitempty"`
	Suspended       int               `json:"suspended,omitempty"`
	SuspendReasons  map[string]int    `json:"suspend_reasons,omitempty"`
	StalledFor      time.Duration     `json:"stalled_for_ns,omitempty"`
	DeadLetterError string            `json:"dead_letter_error,omitempty"`
	Tenants         []TenantSnapshot  `json:"tenants,omitempty"`
	Workers         int               `json:"workers"`
	WorkerLimit     int               `json:"worker_limit"`
	Busy            int               `json:"busy"`
	Load            float64           `json:"load"`
	Latency         time.Duration     `json:"latency_ns"`
	Counters        map[string]int64  `json:"counters,omitempty"`
	LastError       string            `json:"last_error,omitempty"`
	LastErrorAt     time.Time         `json:"last_error_at,omitzero"`
	Trouble         string            `json:"trouble,omitempty"`
}

// TenantSnapshot is the state of one tenant of a FairBy. Package stream documents the fields.
type TenantSnapshot struct {
	Name    string        `json:"name"`
	Waiting int           `json:"waiting"`
	DownFor time.Duration `json:"down_for_ns,omitempty"`
}

// TakeSnapshot returns the pipeline's state and error, and each stage's metrics. Reporters run only if isDetailed.
func (p *Pipeline) TakeSnapshot(isDetailed bool) (state State, snapshots []StageSnapshot, err error) {
	p.mu.Lock()
	stages, state, err := slices.Clone(p.stages), p.state, p.err
	p.mu.Unlock()
	for _, stage := range stages {
		snapshots = append(snapshots, takeStageSnapshot(stage, isDetailed))
	}
	return state, snapshots, err
}

func takeStageSnapshot(stage *Stage, isDetailed bool) StageSnapshot {
	metrics := &stage.Metrics
	snapshot := StageSnapshot{
		Name: stage.Name, Kind: stage.Kind, Workers: stage.Workers.Max, WorkerLimit: stage.Workers.getLimit(), Out: countWritten(stage),
		Failed: metrics.Failed.Load(), Released: metrics.Released.Load(),
		Discarded: metrics.Discarded.Load(), DeadLettered: metrics.DeadLettered.Load(),
	}
	for _, input := range stage.inputs {
		writer, _ := input.getEnds()
		written, read := input.getCounts()
		snapshot.Inputs = append(snapshot.Inputs, writer.Name)
		snapshot.In += read
		snapshot.Waiting += int(written - read)
	}
	sample := loadSample{stage.Activity.takeSample(), snapshot.In}
	if source := stage.Source; source != nil {
		snapshot.Paused, snapshot.PauseReason, sample.itemCount = source.IsPaused(), source.getPauseReason(), snapshot.Out
	}
	if stage.predecessor != nil {
		snapshot.Inputs = append(snapshot.Inputs, stage.predecessor.Name)
	}

	metrics.mu.Lock()
	metrics.computeLoad(&snapshot, sample)
	snapshot.LastError, snapshot.LastErrorAt = metrics.lastError, metrics.lastErrorAt
	settings, reporters, healthChecks := maps.Clone(metrics.settings), metrics.reporters, metrics.healthChecks
	metrics.mu.Unlock()

	if settings != nil {
		snapshot.Settings = make(map[string]string, len(settings))
	}
	for name, value := range settings {
		snapshot.Settings[name] = fmt.Sprint(value)
	}
	if isDetailed {
		for _, reporter := range reporters {
			reporter(&snapshot)
		}
	}
	var problems []string
	for _, check := range healthChecks {
		if err := check(); err != nil {
			problems = append(problems, err.Error())
		}
	}
	if stage.Outage.IsActive() {
		problems = append(problems, fmt.Sprintf("outage for %v", time.Since(stage.Outage.GetStartTime()).Round(time.Second)))
	}
	if snapshot.Trouble = strings.Join(problems, "; "); problems != nil && snapshot.LastError != "" {
		snapshot.Trouble += "; last error: " + snapshot.LastError
	}
	return snapshot
}

func (m *Metrics) computeLoad(snapshot *StageSnapshot, sample loadSample) {
	if sample.at-m.newer.at >= minLoadInterval {
		m.older, m.newer = m.newer, sample
	}
	snapshot.Busy = min(sample.busyCount, snapshot.Workers)
	if interval := sample.at - m.older.at; interval > 0 {
		busyTime := sample.busyTime - m.older.busyTime
		snapshot.Load = min(1, float64(busyTime)/float64(interval)/float64(snapshot.WorkerLimit))
		snapshot.Latency = busyTime / time.Duration(max(sample.itemCount, m.older.itemCount+1)-m.older.itemCount)
	}
}
