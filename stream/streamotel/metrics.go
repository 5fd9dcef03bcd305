package streamotel

import (
	"time"

	"github.com/sluice/sluice/stream"
)

// stageSample is one stage of a snapshot, with the properties of the pipeline that its metrics need.
type stageSample struct {
	stream.StageSnapshot
	isBottleneck bool
}

// metricDefinition defines a metric of a stage. getValue returns false if the stage has no value for it.
type metricDefinition[N int64 | float64] struct {
	name, unit, description string
	getValue                func(stageSample) (N, bool)
}

var counterDefinitions = []metricDefinition[int64]{
	{"sluice.stage.in", "{item}", "Items read.", func(s stageSample) (int64, bool) { return int64(s.In), true }},
	{"sluice.stage.out", "{item}", "Items emitted.", func(s stageSample) (int64, bool) { return int64(s.Out), true }},
	{"sluice.stage.failed", "{item}", "Items that failed.", func(s stageSample) (int64, bool) { return int64(s.Failed), true }},
	{"sluice.stage.released", "{item}", "Items released without an attempt.", func(s stageSample) (int64, bool) { return int64(s.Released), true }},
	{"sluice.stage.discarded", "{item}", "Items discarded.", func(s stageSample) (int64, bool) { return int64(s.Discarded), true }},
	{"sluice.stage.dead_lettered", "{message}", "Messages dead-lettered for a failure in this stage.", func(s stageSample) (int64, bool) {
		return int64(s.DeadLettered), true
	}},
}

var gaugeDefinitions = []metricDefinition[float64]{
	{"sluice.stage.waiting", "{item}", "Items in the stage's input queue.", func(s stageSample) (float64, bool) { return float64(s.Waiting), true }},
	{"sluice.stage.holding", "{item}", "Items queued by key, in open batches or unsettled in a source.", func(s stageSample) (float64, bool) {
		return float64(s.Holding), true
	}},
	{"sluice.stage.workers", "{worker}", "The maximum number of concurrent callbacks.", func(s stageSample) (float64, bool) { return float64(s.Workers), true }},
	{"sluice.stage.worker_limit", "{worker}", "The current limit on concurrent callbacks.", func(s stageSample) (float64, bool) {
		return float64(s.WorkerLimit), s.WorkerLimit > 0
	}},
	{"sluice.stage.busy", "{worker}", "Busy workers.", func(s stageSample) (float64, bool) { return float64(s.Busy), true }},
	{"sluice.stage.load", "1", "The recent fraction of time that the workers were busy.", func(s stageSample) (float64, bool) { return s.Load, true }},
	{"sluice.stage.latency", "s", "The recent busy time for each item.", func(s stageSample) (float64, bool) { return s.Latency.Seconds(), true }},
	{"sluice.stage.trouble", "1", "1 while the stage reports a health error, and otherwise 0.", func(s stageSample) (float64, bool) {
		return encodeBool(s.Trouble != ""), true
	}},
	{"sluice.stage.stalled", "s", "How long all workers have been busy without a result, if that is far longer than usual, and otherwise 0.", func(s stageSample) (float64, bool) {
		return s.StalledFor.Seconds(), len(s.Inputs) > 0
	}},
	{"sluice.stage.dead_letter.failing", "1", "1 while the stage's messages cannot be dead-lettered, and otherwise 0.", func(s stageSample) (float64, bool) {
		return encodeBool(s.DeadLetterError != ""), len(s.Inputs) > 0
	}},
	{"sluice.stage.bottleneck", "1", "1 while the stage is the pipeline's bottleneck, and otherwise 0.", func(s stageSample) (float64, bool) {
		return encodeBool(s.isBottleneck), true
	}},
	{"sluice.stage.last_error.age", "s", "The time since the stage's last error.", func(s stageSample) (float64, bool) {
		return time.Since(s.LastErrorAt).Seconds(), !s.LastErrorAt.IsZero()
	}},
	{"sluice.source.paused", "1", "1 while the source's intake is paused, and otherwise 0.", func(s stageSample) (float64, bool) {
		return encodeBool(s.Paused || s.PauseReason != ""), len(s.Inputs) == 0
	}},
	{"sluice.source.retry.held", "{message}", "Messages that are suspended in any stage, or queued behind one that is.", func(s stageSample) (float64, bool) {
		return float64(s.Held), len(s.Inputs) == 0
	}},
}

// gaugeCounters defines a gauge for each key of [stream.StageSnapshot.Counters] whose value can decrease.
var gaugeCounters = map[string]struct {
	name, unit, description string
	divisor                 float64 // converts the counter to unit
}{
	"held_bytes":        {"sluice.source.held", "By", "The size that the unsettled messages count toward the byte limit.", 1},
	"message_age_ms":    {"sluice.source.message.age", "s", "The time that the last received message had spent in its queue.", 1000},
	"oldest_age_ms":     {"sluice.source.oldest.age", "s", "The age of the oldest unfinished message that the source knows of.", 1000},
	"open_windows":      {"sluice.stage.open_windows", "{window}", "Windows whose result has not been emitted.", 1},
	"backlog_visible":   {"sluice.source.backlog.visible", "{message}", "Messages at the broker that wait for a consumer.", 1},
	"backlog_age_ms":    {"sluice.source.backlog.sample_age", "s", "The time since the backlog was measured.", 1000},
	"stuck_partitions":  {"sluice.source.stuck_partitions", "{partition}", "Partitions whose commit an unfinished record blocks.", 1},
	"backlog_delayed":   {"sluice.source.backlog.delayed", "{message}", "Messages at the broker that are not due yet.", 1},
	"queues":            {"sluice.source.queues", "{queue}", "Queues that the source reads.", 1},
	"failing_queues":    {"sluice.source.queues.failing", "{queue}", "Queues whose requests fail.", 1},
	"skipped_queues":    {"sluice.source.queues.skipped", "{queue}", "Queues that match the prefix and are not read.", 1},
	"backlog_in_flight": {"sluice.source.backlog.in_flight", "{message}", "Messages at the broker that any consumer has received and not deleted.", 1},
}

func encodeBool(value bool) float64 {
	if value {
		return 1
	}
	return 0
}
