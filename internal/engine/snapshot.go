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

// minLoadInterval is the shortest interval that load and latency are measured over, when snapshots are frequent.
const minLoadInterval = 2 * time.Second

// Metrics are a stage's counters. An item that succeeds touches none of them: the positions of the edges count those.
type Metrics struct {
	Failed, Released, Discarded, DeadLettered atomic.Uint64

	mu                     sync.Mutex
	settings               map[string]any
	reporters              []func(*StageSnapshot)
	healthChecks           []func() error
	lastError, lastDiscard event
	deadLetterError        string
	older, newer           loadSample
	stall                  stallDetector
	backlog                backlogHistory
}

// event is the text of an error, and when it occurred.
type event struct {
	text string
	at   time.Time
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

// AddReporter has reporter amend the snapshots of the stage.
func (m *Metrics) AddReporter(reporter func(*StageSnapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reporters = append(m.reporters, reporter)
}

// RecordFailure counts a failed item, and keeps its error.
func (m *Metrics) RecordFailure(err error) {
	m.Failed.Add(1)
	m.recordEvent(&m.lastError, err)
}

// RecordDiscard counts a discarded item, and keeps its reason unless that is nil.
func (m *Metrics) RecordDiscard(reason error) {
	if m.Discarded.Add(1); reason != nil {
		m.recordEvent(&m.lastDiscard, reason)
	}
}

func (m *Metrics) recordEvent(latest *event, err error) {
	text := ShortenError(err.Error())
	m.mu.Lock()
	defer m.mu.Unlock()
	*latest = event{text, time.Now()}
}

// SetDeadLetterError records the result of the latest send to a dead-letter target.
func (m *Metrics) SetDeadLetterError(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.deadLetterError = ""; err != nil {
		m.deadLetterError = err.Error()
	}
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
	LastDiscard     string            `json:"last_discard,omitempty"`
	LastDiscardAt   time.Time         `json:"last_discard_at,omitzero"`
	Trend           Trend             `json:"trend,omitempty"`
	TrendPerMinute  float64           `json:"trend_per_minute,omitempty"`

	isPassive bool // only while reporters run
}

// AllowsRequests tells a reporter whether the snapshot may cause a request to a broker. It is false for a health probe.
func (s *StageSnapshot) AllowsRequests() bool { return !s.isPassive }

// TenantSnapshot is the state of one tenant of a FairBy. Package stream documents the fields.
type TenantSnapshot struct {
	Name    string        `json:"name"`
	Waiting int           `json:"waiting"`
	DownFor time.Duration `json:"down_for_ns,omitempty"`
}

// TakeSnapshot returns the pipeline's state and error, and each stage's metrics.
func (p *Pipeline) TakeSnapshot(allowsRequests bool) (state State, snapshots []StageSnapshot, err error) {
	p.mu.Lock()
	stages, state, err := slices.Clone(p.stages), p.state, p.err
	p.mu.Unlock()
	for _, stage := range stages {
		snapshots = append(snapshots, takeStageSnapshot(stage, allowsRequests))
	}
	return state, snapshots, err
}

func takeStageSnapshot(stage *Stage, allowsRequests bool) StageSnapshot {
	metrics := &stage.Metrics
	snapshot := StageSnapshot{
		Name: ShortenName(stage.Name), Kind: stage.Kind, Workers: stage.Workers.Max, WorkerLimit: stage.Workers.getLimit(), Out: countWritten(stage),
		Failed: metrics.Failed.Load(), Released: metrics.Released.Load(),
		Discarded: metrics.Discarded.Load(), DeadLettered: metrics.DeadLettered.Load(),
	}
	for _, input := range stage.inputs {
		writer, _ := input.getEnds()
		written, read := input.getCounts()
		snapshot.Inputs = append(snapshot.Inputs, ShortenName(writer.Name))
		snapshot.In += read
		snapshot.Waiting += int(written - read)
	}
	snapshot.In += stage.retries.readCount.Load()
	sample := loadSample{stage.Activity.takeSample(), snapshot.In}
	if source := stage.Source; source != nil {
		snapshot.Paused, snapshot.PauseReason, sample.itemCount = source.IsPaused(), source.getPauseReason(), snapshot.Out
	}
	if stage.predecessor != nil {
		snapshot.Inputs = append(snapshot.Inputs, ShortenName(stage.predecessor.Name))
	}

	progressAt := estimateLastProgress(stage, sample.activitySample)

	metrics.mu.Lock()
	metrics.computeLoad(&snapshot, sample)
	if stage.Hints.HasCallback || stage.Hints.ManualAck && snapshot.Waiting > 0 {
		snapshot.StalledFor = metrics.stall.measureStall(&snapshot, sample.activitySample, progressAt)
	}
	snapshot.LastError, snapshot.LastErrorAt = metrics.lastError.text, metrics.lastError.at
	snapshot.LastDiscard, snapshot.LastDiscardAt = metrics.lastDiscard.text, metrics.lastDiscard.at
	snapshot.DeadLetterError = metrics.deadLetterError
	settings, reporters, healthChecks := maps.Clone(metrics.settings), metrics.reporters, metrics.healthChecks
	metrics.mu.Unlock()

	if settings != nil {
		snapshot.Settings = make(map[string]string, len(settings))
	}
	for name, value := range settings {
		snapshot.Settings[name] = ShortenError(fmt.Sprint(value))
	}
	snapshot.isPassive = !allowsRequests
	for _, reporter := range reporters {
		reporter(&snapshot)
	}
	snapshot.isPassive, snapshot.DeadLetterError = false, ShortenError(snapshot.DeadLetterError)
	for i := range snapshot.Tenants {
		snapshot.Tenants[i].Name = ShortenName(snapshot.Tenants[i].Name)
	}

	metrics.mu.Lock()
	snapshot.Trend, snapshot.TrendPerMinute = metrics.backlog.update(snapshot.Counters, stage.Pipeline.GetUptime())
	metrics.mu.Unlock()
	snapshot.Trouble = describeTrouble(stage, &snapshot, healthChecks)
	return snapshot
}

// describeTrouble returns why stage cannot work, or "".
func describeTrouble(stage *Stage, snapshot *StageSnapshot, healthChecks []func() error) string {
	var problems []string
	if isBlockedByStall(snapshot) {
		problems = append(problems, fmt.Sprintf("no call has returned for %v", snapshot.StalledFor.Round(time.Second)))
	}
	for _, check := range healthChecks {
		if err := check(); err != nil {
			problems = append(problems, ShortenError(err.Error()))
		}
	}
	if problems != nil && snapshot.LastError != "" && (snapshot.StalledFor == 0 || len(problems) > 1) {
		problems = append(problems, "last error: "+snapshot.LastError)
	}
	return strings.Join(problems, "; ")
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
