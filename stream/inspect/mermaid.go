package inspect

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/sluice/sluice/stream"
)

// Mermaid returns a flowchart with a subgraph for each pipeline. A stage shows its operator and settings, and
// is outlined if it is the bottleneck or is failing or stalled.
func Mermaid(pipelines ...*stream.Pipeline) string {
	var chart strings.Builder
	chart.WriteString("flowchart TB\n")
	for i, p := range takeSnapshots(pipelines, (*stream.Pipeline).HealthSnapshot) {
		fmt.Fprintf(&chart, "  subgraph p%d[\"%s (%s)\"]\n", i, escapeLabel(p.Name), p.State)
		ids := map[string]string{}
		for j, s := range p.Stages {
			id := fmt.Sprintf("p%ds%d", i, j)
			fmt.Fprintf(&chart, "    %s[\"%s\"]\n", id, formatLabel(s))
			for _, input := range s.Inputs {
				if from, ok := ids[input]; ok { // an invalid graph can read another pipeline's stream
					fmt.Fprintf(&chart, "    %s --> %s\n", from, id)
				}
			}
			ids[s.Name] = id
			switch {
			case s.Trouble != "" || s.StalledFor > 0:
				fmt.Fprintf(&chart, "    style %s stroke:#dc2626,stroke-width:3px\n", id)
			case s.Name == p.Bottleneck:
				fmt.Fprintf(&chart, "    style %s stroke:#d97706,stroke-width:3px\n", id)
			}
		}
		chart.WriteString("  end\n")
	}
	return chart.String()
}

func formatLabel(s stream.StageSnapshot) string {
	lines := []string{s.Name}
	if !strings.HasPrefix(s.Name, s.Kind) {
		lines = append(lines, s.Kind)
	}
	if s.Workers > 1 {
		lines = append(lines, fmt.Sprint("workers=", s.Workers))
	}
	lines = append(lines, listSettings(s)...)
	for i, line := range lines {
		lines[i] = escapeLabel(line)
	}
	return strings.Join(lines, "<br>")
}

// escapeLabel writes nearly all punctuation as entity codes, because Mermaid interprets HTML, Markdown,
// icons, formulas and directives even in a quoted label.
func escapeLabel(text string) string {
	var escaped strings.Builder
	for _, r := range quoteUnprintable(text) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == ' ' || r == '=' {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	// Mermaid parses any line that contains "direction LR" as that statement, quoted or not.
	return strings.ReplaceAll(escaped.String(), "direction ", "direction#32;")
}
