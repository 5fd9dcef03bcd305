package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// A runner holds the command's flags and output streams.
type runner struct {
	scenarioPattern, sidePattern *regexp.Regexp
	sizeFactor, budgetFactor     float64
	maxRounds                    int
	baselinePath                 string
	profileDirectory             string
	chartPath                    string
	output, progress             io.Writer
}

func listSections() []section {
	return []section{
		newSpeedSection(), newLocalSpeedSection(), newResilienceSection(),
		newReceiveSection(), newSendSection(), newVariantSection(), newLocalSection(),
	}
}

// runSections prints each section's tables when the section completes. A failed trial does not stop other sides.
func (r runner) runSections(ctx context.Context) error {
	if r.maxRounds < 1 || r.sizeFactor <= 0 || r.budgetFactor <= 0 {
		return fmt.Errorf("-reps=%d, -scale=%g and -budget=%g must all be positive", r.maxRounds, r.sizeFactor, r.budgetFactor)
	}
	if r.profileDirectory != "" {
		if err := os.MkdirAll(r.profileDirectory, 0o755); err != nil {
			return err
		}
	}
	var allResults []result
	var errs []error
	for _, sec := range listSections() {
		var results []result
		for _, sc := range sec.scenarios {
			title := sec.name + "/" + sc.name
			if r.baselinePath != "" && !sec.skipsBaseline {
				sc = sc.addBaseline(r.baselinePath)
			}
			sc = sc.filterSides(r.sidePattern)
			if !r.scenarioPattern.MatchString(title) || len(sc.sides) == 0 {
				continue
			}
			res := r.measureScenario(ctx, title, sc)
			for _, s := range res.sides {
				errs = append(errs, s.err)
			}
			results = append(results, res)
		}
		if len(results) == 0 {
			continue
		}
		if len(allResults) == 0 {
			r.printPreamble()
		}
		printSection(r.output, sec, results)
		allResults = append(allResults, results...)
	}
	if len(allResults) == 0 {
		return fmt.Errorf("no scenario matches -run=%q and -side=%q", r.scenarioPattern, r.sidePattern)
	}
	if r.chartPath != "" {
		errs = append(errs, os.WriteFile(r.chartPath, drawChart(allResults), 0o644))
	}
	return errors.Join(errs...)
}

// measureScenario interleaves the sides' trials, so that a change in the machine's speed affects all sides. The
// first round runs every configuration, and each later round runs those that are the best of their side so far.
func (r runner) measureScenario(ctx context.Context, title string, sc scenario) result {
	res := result{scenario: sc}
	for _, s := range sc.sides {
		res.sides = append(res.sides, &sideResult{side: s})
	}
	deadline := time.Now().Add(time.Duration(r.budgetFactor * float64(sc.timeBudget)))
	round := res.sides
	for range r.maxRounds {
		for _, s := range round {
			r.runTrial(ctx, title, sc.workload, s)
		}
		round = slices.DeleteFunc(slices.Clone(res.sides), func(s *sideResult) bool { return !res.isBestConfiguration(s) })
		var roundDuration time.Duration
		for _, s := range round {
			roundDuration += s.lastTrialDuration
		}
		if roundDuration > time.Until(deadline) {
			break
		}
	}
	return res
}

var nonAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]+`)

// runTrial runs one trial of s and records its measurements or its error in s.
func (r runner) runTrial(ctx context.Context, title string, w workload, s *sideResult) {
	title += ": " + s.formatLabel()
	t := trial{Program: s.program, Workload: s.adjustWorkload(w).scaleBy(r.sizeFactor), sideExecutable: s.executable}
	if r.profileDirectory != "" {
		t.ProfilePrefix = filepath.Join(r.profileDirectory, nonAlphanumeric.ReplaceAllString(title, "-"))
	}
	start := time.Now()
	m, err := t.runProcesses(ctx)
	if err != nil {
		s.err = fmt.Errorf("%s: %w", title, err)
		fmt.Fprintln(r.progress, s.err)
		return
	}
	s.trials, s.lastTrialDuration = append(s.trials, m), time.Since(start)
	fmt.Fprintf(r.progress, "%s: %s/s in %.1f s\n", title, formatNumber(m[throughput]), m[elapsedSeconds])
}
