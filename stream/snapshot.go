package stream

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// bottleneckLoad is the share of its time that a stage must be busy to count as the bottleneck.
const bottleneckLoad = 0.8

// State is the stage of a pipeline's life. It is a string type.
type State = engine.State

// The states, in order.
const (
	Built    State = engine.Built    // "built"
	Running  State = engine.Running  // "running"
	Stopping State = engine.Stopping // "stopping"
	Stopped  State = engine.Stopped  // "stopped"
)

// Trend is the direction of a backlog. It is a string type.
type Trend = engine.Trend

// The known trends.
const (
	Growing   Trend = engine.Growing   // "growing"
	Steady    Trend = engine.Steady    // "steady"
	Shrinking Trend = engine.Shrinking // "shrinking"
)

// Snapshot is a pipeline's metrics at about one moment.
type Snapshot struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Health Health `json:"health"`
	// Error is what Run returns or will return, if that is known and not nil.
	Error string `json:"error,omitempty"`
	// Bottleneck names the last stage that is busy at least 80% of the time. It is empty if the pipeline keeps up with
	// its sources.
	Bottleneck string `json:"bottleneck,omitempty"`
	// Stages are in the order in which they were added, so each comes after its inputs.
	Stages []StageSnapshot `json:"stages"`
}

// StageSnapshot is one stage's metrics. Counts are totals since the start. Its fields are:
//
//	Name, Kind      string            // the stage's name and its operator
//	Inputs          []string          // the stages that it reads
//	Settings        map[string]string // as they are in effect
//	Paused          bool              // of a source
//	PauseReason     string            // why that source is paused
//	In, Out         uint64            // items read and emitted
//	Failed          uint64
//	Released        uint64
//	Discarded       uint64
//	DeadLettered    uint64            // messages that were moved because they failed in this stage
//	Waiting         int               // items queued before the stage
//	Holding         int               // items queued behind keys, in open batches, or unsettled in a source
//	Held            int               // a source's messages that are suspended in any stage, or queued behind one that is
//	Suspended       int               // messages that wait to be retried in this stage
//	SuspendReasons  map[string]int    // Suspended by reason: "outage", "isolation", "backoff" or "snooze"
//	StalledFor      time.Duration     // how long the stage has been busy without a result, if that is far longer than usual
//	DeadLetterError string            // why the last attempt to dead-letter a message of this stage failed, until one succeeds
//	Tenants         []TenantSnapshot  // of a FairBy: the few tenants that wait most or are down
//	Workers         int               // the maximum
//	WorkerLimit     int               // the current limit
//	Busy            int               // workers that wait neither for input nor for the next stage
//	Load            float64           // the share of the workers' time in which they were busy
//	Latency         time.Duration     // the busy time for each item
//	Counters        map[string]int64  // the operator's own, such as an SQS source's requests
//	LastError       string            // of the latest item that failed
//	LastErrorAt     time.Time
//	Trouble         string            // why the stage cannot work at present, such as an outage
//	LastDiscard     string            // why the latest item was discarded
//	LastDiscardAt   time.Time
//	Trend           Trend             // of a source's backlog; empty until snapshots have seen two recent readings
//	TrendPerMinute  float64           // its change in messages
//
// Long names and errors are shortened in the middle.
//
// Load and Latency cover the last two to four seconds if snapshots are frequent, and otherwise the time since the last one.
type StageSnapshot = engine.StageSnapshot

// TenantSnapshot is the state of one tenant of a stages.FairBy. Its fields are:
//
//	Name    string        // the tenant's key, as fmt.Sprint formats it
//	Waiting int           // its messages that wait for their turn
//	DownFor time.Duration // how long its calls have been failing, if it is down
type TenantSnapshot = engine.TenantSnapshot

// Snapshot returns the pipeline's metrics. Any goroutine may call it once the graph is built. While it is called regularly,
// a source may make requests of its own to measure its backlog.
func (p *Pipeline) Snapshot() Snapshot { return p.takeSnapshot(true) }

// HealthSnapshot is [Pipeline.Snapshot] for a health probe. It causes no requests, so a source's backlog may be missing.
func (p *Pipeline) HealthSnapshot() Snapshot { return p.takeSnapshot(false) }

func (p *Pipeline) takeSnapshot(allowsRequests bool) Snapshot {
	state, stages, err := p.getKernel().TakeSnapshot(allowsRequests)
	snapshot := Snapshot{Name: engine.ShortenName(p.getKernel().Name), State: state, Stages: stages}
	if err != nil {
		snapshot.Error = engine.ShortenError(err.Error())
	}
	for _, stage := range stages {
		if stage.Load >= bottleneckLoad && len(stage.Inputs) > 0 && state != Stopped {
			snapshot.Bottleneck = stage.Name
		}
	}
	snapshot.Health = assessHealth(&snapshot, time.Now())
	return snapshot
}
