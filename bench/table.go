package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"strconv"
	"strings"
)

func (r runner) printPreamble() {
	fmt.Fprintf(r.output, "Measured with %s on %s/%s with %d cores, at %g times the standard sizes. "+
		"A value is the median of its trials, except that peak memory, the time to exit and counts of faults are the maximum. "+
		"A ratio is taken against the peer's best configuration for that metric.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), r.sizeFactor)
}

func printSection(w io.Writer, sec section, results []result) {
	fmt.Fprintf(w, "\n## %s\n\n%s\n", sec.title, sec.method)
	printComparisons(w, results)
	printMeasurements(w, sec.columns, results)
}

func printComparisons(w io.Writer, results []result) {
	printHeader(w, []string{"Scenario", "Metric"}, []string{"Sluice", "Target", "Result"})
	for _, r := range results {
		name := r.scenario.name
		for _, c := range r.scenario.comparisons {
			printRow(w, append([]string{name}, c.formatCells(r.evaluateComparison(c))...))
			name = ""
		}
	}
}

func printMeasurements(w io.Writer, columns []metric, results []result) {
	headings := []string{"Trials", "Sluice's rate is"}
	for _, m := range columns {
		headings = append(headings, strings.ToUpper(string(m[:1]))+string(m[1:]))
	}
	printHeader(w, []string{"Scenario", "Side"}, headings)
	for _, r := range results {
		name, sluiceThroughput := r.scenario.name, r.evaluateComparison(comparison{metric: throughput})
		for _, s := range r.sides {
			trials, ratio := strconv.Itoa(len(s.trials)), ""
			if s.err != nil {
				trials = "**failed**"
			}
			if value := sluiceThroughput / s.getValue(throughput); s.name != sluiceName && !math.IsNaN(value) {
				ratio = formatNumber(value) + "×"
			}
			cells := []string{name, s.formatLabel(), trials, ratio}
			for _, m := range columns {
				cells = append(cells, formatNumber(s.getValue(m)))
			}
			printRow(w, cells)
			name = ""
		}
	}
}

func (c comparison) formatCells(value float64) []string {
	description, unit := string(c.metric), ""
	if c.peer != "" {
		description, unit = description+", against "+c.peer, "×"
	}
	if math.IsNaN(value) {
		return []string{description, "not measured", "", ""}
	}
	if c.target == noTarget {
		return []string{description, formatNumber(value) + unit, "", ""}
	}
	verdict := "**missed**"
	if c.target.isMetBy(value) {
		verdict = "met"
	}
	return []string{description, formatNumber(value) + unit, fmt.Sprintf("%s %g%s", c.target.operator, c.target.bound, unit), verdict}
}

func printHeader(w io.Writer, leftAligned, rightAligned []string) {
	fmt.Fprintln(w)
	printRow(w, append(leftAligned, rightAligned...))
	fmt.Fprintln(w, strings.Repeat("|---", len(leftAligned))+strings.Repeat("|--:", len(rightAligned))+"|")
}

func printRow(w io.Writer, cells []string) {
	fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
}

// formatNumber returns three significant digits, or an integer with thousands separators, or "" for NaN.
func formatNumber(value float64) string {
	switch {
	case math.IsNaN(value):
		return ""
	case value > 0 && value < 0.0005:
		return "0.000"
	case value < 100:
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
