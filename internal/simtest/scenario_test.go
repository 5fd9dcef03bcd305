package simtest_test

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

// randomSource is a seeded generator of random choices.
type randomSource struct{ *rand.Rand }

func newRandomSource(seed, stream uint64) randomSource {
	return randomSource{rand.New(rand.NewPCG(seed, stream))}
}

func (d randomSource) oneIn(n int) bool { return d.IntN(n) == 0 }
func (d randomSource) pickDuration(maxDuration time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(maxDuration) + 1))
}
func pick[T any](d randomSource, choices ...T) T { return choices[d.IntN(len(choices))] }

// failureModel selects why callbacks fail.
type failureModel string

const (
	// randomFailures fails any callback at random, together with faults of the transport and expired leases.
	randomFailures failureModel = "random"
	// attributedFailures fails a callback only for a poison message, a flaky message or an outage. Every failure
	// therefore has a known cause, and the simulation can tell whether a message deserved to be dead-lettered.
	attributedFailures failureModel = "attributed"
)

// scenario holds the parameters that are derived from a seed before the simulation starts.
type scenario struct {
	Model       failureModel
	FIFO        bool
	Messages    int
	Keys        int
	Consumers   int
	Visibility  time.Duration
	Latency     time.Duration
	MaxCallTime time.Duration // the maximum duration of a callback that is not slow
	MaxReceives int           // of the redrive policy, if there is one
	Immediate   bool          // failed messages are redelivered without delay
	Stops       int           // how many instances of each consumer may be stopped early, as by deploys
	Bound       int           // on the suspended messages of a source, or 0 for the default
	Faults      faultProfile
	Limits      serverLimits
	UsesSDK     bool // in place of the direct transport

	// For randomFailures:
	Failures  int // how many callbacks may fail
	SlowCalls int // how many callbacks may exceed the visibility timeout

	// For attributedFailures:
	DeadLetterReceives  int // the threshold of every consumer's DeadLetter, or 0 for none
	PoisonCount         int
	IsPoisonConsecutive bool // the first messages are the poison ones
	Flaky               bool // a third of the valid messages fail a few times before they succeed
	Outage              outage
}

func newScenario(d randomSource) scenario {
	s := scenario{
		FIFO:        d.oneIn(2),
		Messages:    1 + d.IntN(30),
		Keys:        pick(d, 1, 2, 3, 7, 50),
		MaxCallTime: pick(d, 0, time.Millisecond, 20*time.Millisecond),
		Limits:      pickServerLimits(d),
		UsesSDK:     d.oneIn(8),
		Bound:       pick(d, 0, 4, 8),
	}
	if d.oneIn(2) {
		s.pickRandomFailures(d)
	} else {
		s.pickAttributedFailures(d)
	}
	return s
}

func (s *scenario) pickRandomFailures(d randomSource) {
	s.Model = randomFailures
	s.Consumers = pick(d, 1, 1, 1, 2, 2, 3)
	s.Visibility = pick(d, 2*time.Second, 10*time.Second, 30*time.Second)
	s.Latency = pick(d, 0, 2*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond)
	s.MaxReceives = pick(d, 0, 0, 0, 0, 1, 3)
	s.Immediate, s.Stops = d.oneIn(2), d.IntN(2)
	s.Failures, s.SlowCalls = pick(d, 0, 0, 1, 4, 12), pick(d, 0, 0, 1, 3)
	s.Faults = pick(d, noFaults, noFaults, noFaults, transientFaults, allFaults, allFaults)
	if d.oneIn(40) { // enough to fill the edges and the key queues
		s.Messages, s.MaxCallTime = 150+d.IntN(200), min(s.MaxCallTime, time.Millisecond)
	}
}

// pickAttributedFailures excludes what increments a receive count without any failure: lost responses, expired leases
// and throttled extensions.
func (s *scenario) pickAttributedFailures(d randomSource) {
	s.Model = attributedFailures
	s.Consumers = pick(d, 1, 1, 1, 1, 1, 2)
	s.Visibility = pick(d, 10*time.Second, 30*time.Second)
	s.Latency = pick(d, 2*time.Millisecond, 20*time.Millisecond)
	s.Immediate, s.Stops = d.oneIn(3), pick(d, 0, 0, 0, 0, 1, 2)
	s.Faults = pick(d, noFaults, noFaults, noFaults, noFaults, transientFaults)
	if s.Limits.CallsPerSecond > 0 {
		s.Limits.CallsPerSecond = sqstest.FIFOQuota
	}
	if s.Limits.MaxInFlight > 0 { // well above the bound, as SQS's quota is
		s.Limits.MaxInFlight, s.Bound = 20, 4
	}

	s.MaxReceives = 2 + d.IntN(4)
	if d.oneIn(3) {
		s.MaxReceives, s.DeadLetterReceives = pick(d, 0, s.MaxReceives), 2+d.IntN(4)
	}
	if d.IntN(5) < 2 {
		s.pickOutage(d)
		s.PoisonCount = pick(d, 0, 0, 1, 2)
	} else {
		s.PoisonCount, s.Flaky = pick(d, 1, 1, 1, 2, 2, 3, 4), d.oneIn(3)
		if d.oneIn(6) { // enough to look like an outage, and to reach the bound
			s.PoisonCount, s.IsPoisonConsecutive = 14, d.oneIn(2)
			s.Messages = max(s.Messages, 24)
		}
		s.Messages = max(s.Messages, s.PoisonCount+2)
	}
}

// pickOutage sends most messages after the outage has begun, and in many groups, so that it usually makes its stage
// unhealthy.
func (s *scenario) pickOutage(d randomSource) {
	s.Outage = outage{
		StageSelector: d.IntN(maxStageSelector),
		Duration:      pick(d, 3*time.Second, 40*time.Second, 40*time.Second, 3*time.Minute, 3*time.Minute),
		Mode:          pick(d, outageError, outageError, outageRetryAfter, outageHang),
		Pattern:       pick(d, totalOutage, totalOutage, partialOutage, flappingOutage, replicaOutage),
	}
	if s.Outage.Pattern == replicaOutage {
		s.Consumers = 2
	}
	if d.oneIn(40) { // a long visibility timeout bounds the number of extensions
		s.Outage.Duration, s.Visibility = pick(d, time.Hour, time.Hour, 4*time.Hour), 5*time.Minute
	}
	if s.Outage.MessagesBefore = pick(d, 0, 3, 8); s.Outage.MessagesBefore > 0 {
		s.Outage.Start = d.pickDuration(pick(d, 10*(s.Latency+s.MaxCallTime), 2*time.Second))
	}
	s.Messages = s.Outage.MessagesBefore + 20 + d.IntN(12)
	if !d.oneIn(8) {
		s.Keys = 1000
	}
}

// getAttemptLimit returns the receive count at which a message that keeps failing is dead-lettered.
func (s *scenario) getAttemptLimit() int {
	if s.MaxReceives == 0 || s.DeadLetterReceives == 0 {
		return max(s.MaxReceives, s.DeadLetterReceives)
	}
	return min(s.MaxReceives, s.DeadLetterReceives)
}
