package main

import (
	"math"
	"slices"
	"time"
)

// A sideResult holds the trials of one configuration of a side.
type sideResult struct {
	side
	trials            []measurements
	lastTrialDuration time.Duration // including the emulator's start and the verification
	err               error
}

// getValue returns m aggregated over the trials, or NaN if s is nil, has failed or has not measured m.
func (s *sideResult) getValue(m metric) float64 {
	if s == nil || s.err != nil {
		return math.NaN()
	}
	var values []float64
	for _, t := range s.trials {
		if value, ok := t[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return math.NaN()
	}
	return m.aggregateValues(values)
}

// A result holds the trials of one scenario.
type result struct {
	scenario scenario
	sides    []*sideResult
}

// findBest returns the configuration of the named side with the best value of m, or nil if none has a value.
func (r result) findBest(name string, m metric) *sideResult {
	var best *sideResult
	for _, s := range r.sides {
		value := s.getValue(m)
		if s.name == name && !math.IsNaN(value) && (best == nil || value > best.getValue(m) == m.isHigherBetter()) {
			best = s
		}
	}
	return best
}

// isBestConfiguration reports whether s is the best of its name in throughput, or in a metric that has a target.
func (r result) isBestConfiguration(s *sideResult) bool {
	return r.findBest(s.name, throughput) == s || slices.ContainsFunc(r.scenario.comparisons, func(c comparison) bool {
		return c.target != noTarget && r.findBest(c.peer, c.metric) == s
	})
}

// evaluateComparison returns NaN if one of the sides of c has no value.
func (r result) evaluateComparison(c comparison) float64 {
	value := r.findBest(sluiceName, c.metric).getValue(c.metric)
	if c.peer == "" {
		return value
	}
	return value / r.findBest(c.peer, c.metric).getValue(c.metric)
}
