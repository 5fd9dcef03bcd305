// Package inspect shows pipelines to people and to probes: as [Text], as a [Mermaid] diagram, and live through
// a [Handler]. It only takes snapshots, so it has no cost between requests.
//
// Pass pipelines after their graphs are built. Name them with [stream.Name]; the default name is the position
// in the argument list.
package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/stream"
)

// Text lists the pipelines with their state, health and problems, and each stage with its inputs and counts.
// Lines below each table give the bottleneck, backlogs, last errors and effective settings.
// Text that contains an unprintable character is quoted as in Go.
func Text(pipelines ...*stream.Pipeline) string {
	var text strings.Builder
	for i, p := range takeSnapshots(pipelines, (*stream.Pipeline).Snapshot) {
		if i > 0 {
			text.WriteByte('\n')
		}
		fmt.Fprintf(&text, "%s: %s\n", quoteUnprintable(p.Name), p.State)
		for _, line := range listHealthLines(p) {
			fmt.Fprintf(&text, "  %s\n", line)
		}
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "  STAGE\tKIND\tREADS\tIN\tOUT\tFAILED\tDISCARDED\tWAITING\tBUSY")
		for _, s := range p.Stages {
			fmt.Fprintf(table, "  %s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d/%d\n", quoteUnprintable(s.Name), s.Kind, formatList(s.Inputs),
				s.In, s.Out, s.Failed, s.Discarded, s.Waiting, s.Busy, s.Workers)
		}
		table.Flush()
		if p.Bottleneck != "" {
			fmt.Fprintf(&text, "  bottleneck: %s\n", quoteUnprintable(p.Bottleneck))
		}
		for _, s := range p.Stages {
			for _, line := range listStageFacts(s) {
				fmt.Fprintf(&text, "  %s\n", line)
			}
		}
		for _, s := range p.Stages {
			if settings := listSettings(s); len(settings) > 0 {
				fmt.Fprintf(&text, "  settings of %s: %s\n", quoteUnprintable(s.Name), formatList(settings))
			}
		}
	}
	return text.String()
}

// listStageFacts returns a line for each fact that has no column, because most stages do not have it.
func listStageFacts(s stream.StageSnapshot) []string {
	var lines []string
	addLine := func(isPresent bool, subject string, value any) {
		if isPresent {
			lines = append(lines, fmt.Sprintf("%s %s: %s", subject, quoteUnprintable(s.Name), formatCause(fmt.Sprint(value))))
		}
	}
	_, hasBacklog := s.Counters["backlog_visible"]
	oldestAge, hasAge := s.Counters["oldest_age_ms"]
	addLine(hasBacklog, "backlog of", formatBacklog(s))
	addLine(!hasBacklog && hasAge, "backlog of", "unknown")
	addLine(oldestAge > 0, "oldest message of", time.Duration(oldestAge)*time.Millisecond)
	addLine(s.Held > 0, "held for retry by", s.Held)
	addLine(s.SuspendReasons["snooze"] > 0, "snoozed in", s.SuspendReasons["snooze"])
	for _, tenant := range s.Tenants {
		addLine(true, "tenant of", fmt.Sprintf("%s has %d waiting", quoteUnprintable(tenant.Name), tenant.Waiting))
	}
	addLine(s.DeadLettered > 0, "dead-lettered by", s.DeadLettered)
	addLine(s.LastError != "", "last error in", s.LastErrorAt.UTC().Format(time.RFC3339)+" "+s.LastError)
	addLine(s.LastDiscard != "", "last discard in", s.LastDiscardAt.UTC().Format(time.RFC3339)+" "+s.LastDiscard)
	return lines
}

// formatBacklog includes the messages that cannot be received at present, so that a backlog of 0 is not taken for an empty queue.
func formatBacklog(s stream.StageSnapshot) string {
	age := time.Duration(s.Counters["backlog_age_ms"]) * time.Millisecond
	text := fmt.Sprintf("%d, %s", s.Counters["backlog_visible"], cmp.Or(s.Trend, "trend unknown"))
	if count := s.Counters["backlog_in_flight"]; count > 0 {
		text += fmt.Sprintf(", plus %d in flight", count)
	}
	if count := s.Counters["backlog_delayed"]; count > 0 {
		text += fmt.Sprintf(", plus %d delayed", count)
	}
	return fmt.Sprintf("%s, as of %v ago", text, age.Round(time.Second))
}

func takeSnapshots(pipelines []*stream.Pipeline, takeSnapshot func(*stream.Pipeline) stream.Snapshot) []stream.Snapshot {
	snapshots := make([]stream.Snapshot, len(pipelines))
	for i, p := range pipelines {
		snapshots[i] = takeSnapshot(p)
		snapshots[i].Name = cmp.Or(snapshots[i].Name, fmt.Sprint("pipeline ", i+1))
	}
	return snapshots
}

func listSettings(s stream.StageSnapshot) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		pairs = append(pairs, name+"="+s.Settings[name])
	}
	if s.Paused {
		pairs = append(pairs, "paused")
	}
	return pairs
}

func formatVerdict(health stream.Health) string {
	return fmt.Sprintf("%s. %s", health.Status, quoteUnprintable(health.Summary))
}

// listHealthLines returns a line for the verdict, unless the state implies it, and a line for each problem.
func listHealthLines(p stream.Snapshot) []string {
	var lines []string
	if p.State == stream.Running || p.State == stream.Stopping {
		lines = append(lines, "health: "+formatVerdict(p.Health))
	}
	for _, problem := range p.Health.Problems {
		line := problem.Kind
		if problem.Stage != "" {
			line += " in " + quoteUnprintable(problem.Stage)
		}
		if problem.Detail != "" {
			line += " (" + problem.Detail + ")"
		}
		if problem.Cause != "" {
			line += ": " + formatCause(problem.Cause)
		}
		lines = append(lines, line)
	}
	return lines
}

// formatCause keeps the lines of an error. It marks the later ones, so that none can be taken for a line of the report.
func formatCause(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, quoteUnprintable(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
	}
	return strings.Join(lines, "\n    | ")
}

func formatList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quoteUnprintable(item)
	}
	return cmp.Or(strings.Join(quoted, ", "), "-")
}

// quoteUnprintable quotes text that has a control character, a direction mark or bytes that are not UTF-8.
func quoteUnprintable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		return strconv.Quote(text)
	}
	return text
}
