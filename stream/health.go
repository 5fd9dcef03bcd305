package stream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// recentEventAge is how long an error or a discard is listed as a problem.
	recentEventAge = time.Minute
	// maxCaughtUpAge is the age of a source's oldest message up to which it keeps up, whatever its backlog.
	maxCaughtUpAge = 2 * time.Second
)

// HealthStatus is the verdict on a pipeline. Its values are
//
//	stopped         an error has ended Run
//	stopping        an error is ending Run
//	stalled         a stage has been busy without a result for far longer than usual
//	failing         a stage cannot work, as in an outage
//	draining        Run is finishing the work that has started
//	paused          a source has stopped or reduced its intake
//	falling_behind  a source's backlog is growing, or its commits are stuck
//	some_errors     some items have failed in the last minute, or wait for a retry
//	trend_unknown   messages have waited, and it is not known yet whether the backlog grows
//	not_started     Run has not been called
//	finished        Run has returned nil
//	healthy         none of the above
type HealthStatus string

// Severity ranks a status or a problem: "critical", "warning", "neutral" or "good".
type Severity string

type statusDefinition struct {
	status   HealthStatus
	severity Severity
	summary  string // %s stands for the stages
}

// statusDefinitions are in order of precedence.
var statusDefinitions = []statusDefinition{
	{"stopped", "critical", "An error has stopped the pipeline."},
	{"stopping", "critical", "An error is stopping the pipeline."},
	{"stalled", "critical", "No call returns at %s."},
	{"failing", "critical", "Processing fails at %s."},
	{"draining", "warning", "The pipeline is finishing the work that has started."},
	{"paused", "warning", "Intake is paused at %s."},
	{"falling_behind", "warning", "Processing does not keep up with %s."},
	{"some_errors", "warning", "Some items fail at %s."},
	{"trend_unknown", "neutral", "It is not known yet whether the backlog of %s is growing."},
	{"not_started", "neutral", "Run has not been called."},
	{"finished", "neutral", "Run has returned without an error."},
	{"healthy", "good", "The pipeline keeps up, and has had no error in the last minute."},
}

// ListHealthStatuses returns every status, worst first.
func ListHealthStatuses() (statuses []HealthStatus) {
	for _, definition := range statusDefinitions {
		statuses = append(statuses, definition.status)
	}
	return statuses
}

// Health is the one verdict that the live page, the probes and the metrics show.
type Health struct {
	// Status is the worst that applies.
	Status   HealthStatus `json:"status"`
	Severity Severity     `json:"severity"`
	// Summary has a sentence for each status that applies. It contains stage names, but no error text.
	Summary string `json:"summary"`
	// IsReady is true while the pipeline runs and no stage reports Trouble. A few failing messages do not change it.
	IsReady bool `json:"ready"`
	// Problems are the reasons for the status, and recent discards, worst first.
	Problems []Problem `json:"problems,omitempty"`
}

// Problem is one finding about one stage.
type Problem struct {
	// Kind is "error", "stalled", "failing", "paused", "backlog", "dead-letter failure", "errors", "suspended",
	// "tenant down", "stuck commit", "lost records" or "discards".
	Kind     string   `json:"kind"`
	Severity Severity `json:"severity"`
	// Stage is empty for the error of Run.
	Stage string `json:"stage,omitempty"`
	// Detail gives counts and ages.
	Detail string `json:"detail,omitempty"`
	// Cause is the text of an error, or a reason.
	Cause string `json:"cause,omitempty"`
}

// finding is a status that applies to a stage, or to the pipeline. Its Kind is empty if it is not listed as a problem.
type finding struct {
	Problem
	status HealthStatus
}

func findDefinitionIndex(status HealthStatus) int {
	return slices.IndexFunc(statusDefinitions, func(d statusDefinition) bool { return d.status == status })
}

func assessHealth(snapshot *Snapshot, now time.Time) (health Health) {
	findings := []finding{assessState(snapshot)}
	if health.IsReady = snapshot.State == Running; health.IsReady || snapshot.State == Stopping {
		for i := range snapshot.Stages {
			stage := &snapshot.Stages[i]
			findings = append(findings, assessStage(stage, now)...)
			health.IsReady = health.IsReady && stage.Trouble == ""
		}
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return findDefinitionIndex(a.status) - findDefinitionIndex(b.status) })
	for _, f := range findings {
		if f.Severity = cmp.Or(f.Severity, statusDefinitions[findDefinitionIndex(f.status)].severity); f.Kind != "" {
			health.Problems = append(health.Problems, f.Problem)
		}
	}
	worst := statusDefinitions[findDefinitionIndex(findings[0].status)]
	health.Status, health.Severity, health.Summary = worst.status, worst.severity, summarizeFindings(findings, snapshot.Bottleneck)
	return health
}

func assessState(snapshot *Snapshot) finding {
	if snapshot.Error != "" && (snapshot.State == Stopping || snapshot.State == Stopped) {
		return finding{Problem{Kind: "error", Cause: snapshot.Error}, HealthStatus(snapshot.State)}
	}
	statuses := map[State]HealthStatus{Built: "not_started", Running: "healthy", Stopping: "draining", Stopped: "finished"}
	return finding{status: statuses[snapshot.State]}
}

func assessStage(stage *StageSnapshot, now time.Time) (findings []finding) {
	addFinding := func(status HealthStatus, kind, cause, detail string) {
		findings = append(findings, finding{Problem{Kind: kind, Stage: stage.Name, Detail: detail, Cause: cause}, status})
	}
	switch errorAge := now.Sub(stage.LastErrorAt); {
	case stage.StalledFor > 0:
		addFinding("stalled", "stalled", stage.Trouble, fmt.Sprintf("%d busy for %v, %d waiting", stage.Busy, stage.StalledFor.Round(time.Second), stage.Waiting))
	case stage.Trouble != "":
		addFinding("failing", "failing", stage.Trouble, formatNonZero("%d failed in total", stage.Failed))
	case stage.LastError != "" && (errorAge < recentEventAge || stage.Suspended > stage.SuspendReasons["snooze"]):
		addFinding("some_errors", "errors", stage.LastError, fmt.Sprintf("%d in total, the last %v ago", stage.Failed, errorAge.Round(time.Second)))
	}
	if stage.DeadLetterError != "" {
		addFinding("some_errors", "dead-letter failure", stage.DeadLetterError, "")
	}
	if stage.Suspended > stage.SuspendReasons["snooze"] {
		addFinding("some_errors", "suspended", "", formatSuspensions(stage))
	}
	for _, tenant := range stage.Tenants {
		if tenant.DownFor > 0 {
			addFinding("some_errors", "tenant down", tenant.Name, fmt.Sprintf("for %v, %d waiting", tenant.DownFor.Round(time.Second), tenant.Waiting))
		}
	}
	if age := now.Sub(stage.LastDiscardAt); age < recentEventAge {
		addFinding("healthy", "discards", stage.LastDiscard, fmt.Sprintf("%d in total, the last %v ago", stage.Discarded, age.Round(time.Second)))
		findings[len(findings)-1].Severity = "neutral"
	}
	if count := stage.Counters["stuck_partitions"]; count > 0 {
		addFinding("falling_behind", "stuck commit", "an unfinished record keeps its partition's offset from being committed", fmt.Sprintf("partitions: %d", count))
	}
	if count := stage.Counters["lost_records"]; count > 0 { // it stays listed, so it does not change the status
		addFinding("healthy", "lost records", "the broker's retention deleted them before they were fetched", fmt.Sprintf("%d in total", count))
		findings[len(findings)-1].Severity = "warning"
	}

	oldestAge, hasAge := stage.Counters["oldest_age_ms"]
	_, hasBacklog := stage.Counters["backlog_visible"]
	switch {
	case stage.Paused || stage.PauseReason != "":
		addFinding("paused", "paused", stage.PauseReason, formatNonZero("%d held for a retry", uint64(stage.Held)))
	case hasAge && oldestAge < maxCaughtUpAge.Milliseconds():
	case stage.Trend == Growing:
		addFinding("falling_behind", "backlog", "", fmt.Sprintf("%d messages, growing by %.0f a minute", stage.Counters["backlog_visible"], stage.TrendPerMinute))
	case stage.Trend == "" && (hasAge || hasBacklog):
		addFinding("trend_unknown", "", "", "")
	}
	return findings
}

func formatNonZero(format string, count uint64) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(format, count)
}

func formatSuspensions(stage *StageSnapshot) string {
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(stage.SuspendReasons)) {
		counts = append(counts, fmt.Sprintf("%d in %s", stage.SuspendReasons[reason], reason))
	}
	return "waiting for a retry: " + strings.Join(counts, ", ")
}

// summarizeFindings writes a sentence for each status of findings, which are sorted. It omits good news beside bad.
func summarizeFindings(findings []finding, bottleneck string) string {
	listStages := func(isIncluded func(finding) bool) (names []string) {
		for _, f := range findings {
			if isIncluded(f) && !slices.Contains(names, f.Stage) {
				names = append(names, f.Stage)
			}
		}
		return names
	}
	var sentences []string
	failingStages := listStages(func(f finding) bool { return f.status == "failing" })
	for _, definition := range statusDefinitions {
		names := listStages(func(f finding) bool {
			return f.status == definition.status && (f.status != "some_errors" || !slices.Contains(failingStages, f.Stage))
		})
		if isGoodNews := definition.severity == "good" || definition.severity == "neutral"; names == nil || isGoodNews && sentences != nil {
			continue
		}
		sentences = append(sentences, strings.Replace(definition.summary, "%s", joinNames(names), 1))
		if definition.status == "falling_behind" && bottleneck != "" {
			sentences = append(sentences, "The bottleneck is "+bottleneck+".")
		}
	}
	if names := listStages(func(f finding) bool { return f.Kind == "discards" }); names != nil {
		sentences = append(sentences, "Items are discarded at "+joinNames(names)+".")
	}
	return strings.Join(sentences, " ")
}

func joinNames(names []string) string {
	const maxNameCount = 3
	if len(names) > maxNameCount {
		names = append(names[:maxNameCount-1], fmt.Sprintf("%d more stages", len(names)-maxNameCount+1))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return names[0]
}
