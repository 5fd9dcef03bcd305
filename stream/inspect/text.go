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

// Text lists the pipelines with their state, and each stage with its inputs, counts and effective settings.
// Lines below each table give the bottleneck, errors, pauses and backlogs.
// Text that contains an unprintable character is quoted as in Go.
func Text(pipelines ...*stream.Pipeline) string {
	var text strings.Builder
	for i, p := range takeSnapshots(pipelines, (*stream.Pipeline).Snapshot) {
		if i > 0 {
			text.WriteByte('\n')
		}
		fmt.Fprintf(&text, "%s: %s\n", quoteUnprintable(p.Name), p.State)
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "  STAGE\tKIND\tREADS\tIN\tOUT\tFAILED\tDISCARDED\tWAITING\tBUSY\tSETTINGS")
		for _, s := range p.Stages {
			fmt.Fprintf(table, "  %s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d/%d\t%s\n", quoteUnprintable(s.Name), s.Kind, formatList(s.Inputs),
				s.In, s.Out, s.Failed, s.Discarded, s.Waiting, s.Busy, s.Workers, formatList(listSettings(s)))
		}
		table.Flush()
		if p.Bottleneck != "" {
			fmt.Fprintf(&text, "  bottleneck: %s\n", quoteUnprintable(p.Bottleneck))
		}
		lines := listHealthErrors(p)
		for _, s := range p.Stages {
			lines = append(lines, listStageFacts(s)...)
		}
		for _, line := range lines {
			fmt.Fprintf(&text, "  %s\n", line)
		}
	}
	return text.String()
}

// listStageFacts returns a line for each fact that has no column, because most stages do not have it.
func listStageFacts(s stream.StageSnapshot) []string {
	var lines []string
	addLine := func(isPresent bool, subject string, value any) {
		if isPresent {
			lines = append(lines, fmt.Sprintf("%s %s: %s", subject, quoteUnprintable(s.Name), quoteUnprintable(fmt.Sprint(value))))
		}
	}
	backlog, hasBacklog := s.Counters["backlog_visible"]
	oldestAge := time.Duration(s.Counters["oldest_age_ms"]) * time.Millisecond
	addLine(s.PauseReason != "", "pause of", s.PauseReason)
	addLine(hasBacklog, "backlog of", backlog)
	addLine(oldestAge > 0, "oldest message of", oldestAge)
	addLine(s.Held > 0, "held for retry by", s.Held)
	addLine(s.DeadLettered > 0, "dead-lettered by", s.DeadLettered)
	addLine(s.LastError != "", "last error in", s.LastErrorAt.UTC().Format(time.RFC3339)+" "+s.LastError)
	return lines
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

// listHealthErrors returns a line for the pipeline's error and for each stage's Trouble.
func listHealthErrors(p stream.Snapshot) []string {
	var lines []string
	if p.Error != "" {
		lines = append(lines, "error: "+quoteUnprintable(p.Error))
	}
	for _, s := range p.Stages {
		if s.Trouble != "" {
			lines = append(lines, "trouble in "+quoteUnprintable(s.Name)+": "+quoteUnprintable(s.Trouble))
		}
	}
	return lines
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
