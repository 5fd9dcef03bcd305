package main

import (
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/matryer/is"
)

func TestMain(m *testing.M) {
	runChildRole()
	m.Run()
}

func newTestRunner(scenarioPattern string, output io.Writer) runner {
	return runner{
		scenarioPattern: regexp.MustCompile(scenarioPattern), sidePattern: regexp.MustCompile(""),
		sizeFactor: 0.001, budgetFactor: 1, maxRounds: 1, output: output, progress: io.Discard,
	}
}

func TestEveryProgramComputesTheExpectedResult(t *testing.T) {
	is := is.New(t)
	var output strings.Builder
	r := newTestRunner(`^sqs/(deep|FIFO, 200|six|one message|four)|^send/|local/|^speed/deep|^resilience/.*(1 to 3|virtual)`, &output)
	r.chartPath = filepath.Join(t.TempDir(), "chart.svg")
	is.NoErr(r.runSections(t.Context()))
	is.True(strings.Contains(output.String(), "items a CPU second, against gocloud with sqs.JSON"))
	is.True(!strings.Contains(output.String(), "not measured"))

	svg, err := os.ReadFile(r.chartPath)
	is.NoErr(err)
	var chart struct {
		Labels []string `xml:"g>text"`
	}
	is.NoErr(xml.Unmarshal(svg, &chart))
	is.True(len(chart.Labels) > 0)
}

func TestBaselineRunsInTheGivenExecutable(t *testing.T) {
	is := is.New(t)
	var output strings.Builder
	r := newTestRunner(`^local/Map, Filter`, &output)
	r.sidePattern = regexp.MustCompile(`^(sluice|baseline)$`)
	var err error
	r.baselinePath, err = os.Executable()
	is.NoErr(err)
	is.NoErr(r.runSections(t.Context()))
	is.True(strings.Contains(output.String(), "items a second, against baseline"))
	is.True(!strings.Contains(output.String(), "against rill"))

	r.baselinePath = filepath.Join(t.TempDir(), "missing")
	is.True(errors.Is(r.runSections(t.Context()), os.ErrNotExist))
}

func TestComparisonUsesThePeersBestConfigurationForItsMetric(t *testing.T) {
	is := is.New(t)
	newSide := func(name string, rate, cpu float64) *sideResult {
		return &sideResult{side: side{name: name}, trials: []measurements{{throughput: rate, cpuPerItem: cpu}}}
	}
	fastest, cheapest, worst, failed := newSide("peer", 50, 8), newSide("peer", 25, 4), newSide("peer", 10, 9), newSide("peer", 99, 1)
	failed.err = errInjected
	cpuComparison := comparison{cpuPerItem, "peer", requireAtMost(1)}
	r := result{scenario{comparisons: []comparison{cpuComparison}}, []*sideResult{newSide(sluiceName, 100, 2), worst, fastest, cheapest, failed}}
	is.Equal(r.evaluateComparison(comparison{metric: throughput, peer: "peer"}), 2.0)
	is.Equal(r.evaluateComparison(cpuComparison), 0.5)
	is.True(r.isBestConfiguration(fastest) && r.isBestConfiguration(cheapest))
	is.True(!r.isBestConfiguration(worst) && !r.isBestConfiguration(failed))
}

func TestIncorrectResultFailsTheTrial(t *testing.T) {
	for name, test := range map[string]struct {
		ids     []int
		isValid bool
	}{
		"correct":      {[]int{1, 0, 2, 3}, true},
		"lost":         {[]int{0, 1, 2}, false},
		"duplicated":   {[]int{0, 1, 2, 3, 3}, false},
		"out of order": {[]int{2, 0, 1, 3}, false},
	} {
		t.Run(name, func(t *testing.T) {
			is := is.New(t)
			w := workload{ItemCount: 4, GroupCount: 2, BodySize: kib}
			r := newRecorder(w)
			for _, id := range test.ids {
				is.NoErr(r.handleBody(t.Context(), newBodyTemplate(w.BodySize).formatBody(id)))
			}
			var report sideReport
			r.fillReport(&report)
			is.Equal(w.verifyResults(report.Handled, digest{}, []sideReport{report}) == nil, test.isValid)
		})
	}
}

func TestBodyHasTheRequestedSize(t *testing.T) {
	is := is.New(t)
	for size, expectedItemCount := range map[int]int{100: 0, kib: lineItemCount, mib: lineItemCount} {
		body := newBodyTemplate(size).formatBody(7)
		is.Equal(len(body), size)
		o, err := decodeOrder([]byte(body))
		is.NoErr(err)
		is.Equal([]int{o.ID, len(o.Items)}, []int{7, expectedItemCount})
	}
}
