package main

import (
	"cmp"
	"regexp"
	"slices"
	"time"
)

// A section is a group of scenarios that are printed in the same tables.
type section struct {
	name, title, method string
	columns             []metric
	scenarios           []scenario
	skipsBaseline       bool // an older library may not complete these scenarios
}

// A scenario is a workload, the sides that process it, and the comparisons to report. Its first side is Sluice.
type scenario struct {
	name        string
	workload    workload
	sides       []side
	comparisons []comparison
	timeBudget  time.Duration // for all rounds; the first round always runs
	isHeadline  bool          // the scenario is drawn in the chart
}

const (
	sluiceName   = "sluice"
	baselineName = "baseline"
)

// addBaseline returns sc with a copy of its Sluice side that runs in executable.
func (sc scenario) addBaseline(executable string) scenario {
	baseline := sc.sides[0]
	baseline.name, baseline.executable = baselineName, executable
	sc.sides = slices.Insert(slices.Clone(sc.sides), 1, baseline)
	sc.comparisons = append(slices.Clone(sc.comparisons), comparison{throughput, baselineName, requireAtLeast(0.9)})
	if sc.workload.BurstSize > 0 {
		sc.comparisons = append(sc.comparisons, comparison{deliveryLatency, baselineName, noTarget})
	}
	return sc
}

// filterSides returns sc without the sides whose name does not match pattern, and without their comparisons.
func (sc scenario) filterSides(pattern *regexp.Regexp) scenario {
	sc.sides = slices.DeleteFunc(slices.Clone(sc.sides), func(s side) bool { return !pattern.MatchString(s.name) })
	sc.comparisons = slices.DeleteFunc(slices.Clone(sc.comparisons), func(c comparison) bool {
		return !pattern.MatchString(sluiceName) || c.peer != "" && !pattern.MatchString(c.peer)
	})
	return sc
}

// A side is one implementation in one configuration. A comparison uses the best configuration of a name.
type side struct {
	name, configuration string
	program             string
	executable          string  // empty for this executable
	sizeFactor          float64 // multiplies ItemCount, to shorten the trials of a slow side; zero means 1
	modifyWorkload      func(*workload)
}

func (s side) formatLabel() string {
	if s.configuration == "" {
		return s.name
	}
	return s.name + " (" + s.configuration + ")"
}

func (s side) adjustWorkload(w workload) workload {
	w.ItemCount = int(float64(w.ItemCount) * cmp.Or(s.sizeFactor, 1))
	if s.modifyWorkload != nil {
		s.modifyWorkload(&w)
	}
	return w
}

// A comparison is one of Sluice's metrics or, if peer is set, its ratio to the same metric of that side.
type comparison struct {
	metric metric
	peer   string
	target target
}

// A target is a bound on a comparison's value.
type target struct {
	operator string
	bound    float64
}

var noTarget target

func requireAtLeast(bound float64) target { return target{"≥", bound} }
func requireAtMost(bound float64) target  { return target{"≤", bound} }

func (t target) isMetBy(value float64) bool {
	return t.operator == "≥" && value >= t.bound || t.operator == "≤" && value <= t.bound
}
