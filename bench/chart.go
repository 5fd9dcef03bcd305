package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"
)

// The chart's dimensions, in pixels.
const (
	chartMargin  = 24
	panelWidth   = 470
	labelWidth   = 166
	maxBarLength = 220
	barPitch     = 24
	titleHeight  = 46
)

// drawChart draws a panel of bars for each headline scenario, two to a row. Each panel has its own scale, from zero.
func drawChart(results []result) []byte {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !r.scenario.isHeadline })
	var panels bytes.Buffer
	y := chartMargin
	for pair := range slices.Chunk(results, 2) {
		barCount := 0
		for i, r := range pair {
			barCount = max(barCount, drawPanel(&panels, r, chartMargin+i*panelWidth, y))
		}
		y += titleHeight + barCount*barPitch + chartMargin
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>Throughput of Sluice and its peers; longer is better</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
%[3]s</svg>
`, 2*panelWidth+chartMargin, y, panels.Bytes())
}

func drawPanel(w *bytes.Buffer, r result, x, y int) (barCount int) {
	category, unit := "In process", "items a second"
	if load := r.scenario.workload; !load.isLocal() {
		category, unit = "Receiving", fmt.Sprintf("messages a second, on an emulator at %v a round trip", load.RoundTrip)
		if load.IsSendOnly {
			category = "Sending"
		}
	}
	fmt.Fprintf(w, `<text x="%d" y="%d" font-size="15" font-weight="600">%s: %s</text>`+"\n", x, y+14, category, html.EscapeString(r.scenario.name))
	fmt.Fprintf(w, `<text x="%d" y="%d" font-size="12" fill="#656d76">%s</text>`+"\n", x, y+32, unit)

	sides := slices.DeleteFunc(slices.Clone(r.sides), func(s *sideResult) bool {
		return s.name == baselineName || r.findBest(s.name, throughput) != s
	})
	slices.SortFunc(sides, func(a, b *sideResult) int { return cmp.Compare(b.getValue(throughput), a.getValue(throughput)) })
	for i, s := range sides {
		value := s.getValue(throughput)
		top, length := y+titleHeight+i*barPitch, maxBarLength*value/sides[0].getValue(throughput)
		color, fontWeight, label := "#b6bec8", 400, formatNumber(value)
		if s.name == sluiceName {
			color, fontWeight = "#0969da", 600
		}
		if r.scenario.workload.isLocal() {
			label = formatNumber(value/1e6) + " M"
		}
		fmt.Fprintf(w, `<g font-weight="%d"><text x="%d" y="%d" text-anchor="end">%s</text>`, fontWeight, x+labelWidth-8, top+13, html.EscapeString(s.name))
		fmt.Fprintf(w, `<rect x="%d" y="%d" width="%.1f" height="17" rx="2" fill="%s"/>`, x+labelWidth, top, length, color)
		fmt.Fprintf(w, `<text x="%.1f" y="%d">%s</text></g>`+"\n", float64(x+labelWidth+6)+length, top+13, label)
	}
	return len(sides)
}
