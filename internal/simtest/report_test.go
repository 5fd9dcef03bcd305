package simtest_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxViolations = 5
	// maxReportedEvents bounds a report, which keeps the first and the last events of a longer log.
	maxReportedEvents = 120
)

// event is an entry of the event log. It is formatted only if its seed fails.
type event struct {
	at     time.Duration
	parts  []part // nil if the event concerns every message
	format string
	args   []any
}

type violation struct {
	check, text string
	message     *message // nil if the violation concerns no single message
}

// journal holds the events, violations and coverage of one seed.
type journal struct {
	journalMutex sync.Mutex
	events       []event
	violations   []violation
	counters     map[string]bool // the names of the summary's counters that this seed increments
}

func (sim *simulation) logEvent(format string, args ...any) { sim.logPartEvent(nil, format, args...) }

func (sim *simulation) logPartEvent(parts []part, format string, args ...any) {
	sim.journalMutex.Lock()
	defer sim.journalMutex.Unlock()
	sim.events = append(sim.events, event{sim.getElapsedTime(), parts, format, args})
}

func (sim *simulation) countCoverage(name string) {
	sim.journalMutex.Lock()
	defer sim.journalMutex.Unlock()
	sim.counters[name] = true
}

func (sim *simulation) reportViolation(check, format string, args ...any) {
	sim.reportMessageViolation(check, nil, format, args...)
}

func (sim *simulation) reportMessageViolation(check string, m *message, format string, args ...any) {
	sim.countCoverage("FAILED: " + check)
	sim.journalMutex.Lock()
	defer sim.journalMutex.Unlock()
	if len(sim.violations) < maxViolations {
		sim.violations = append(sim.violations, violation{check, fmt.Sprintf("at %v: ", sim.getElapsedTime()) + fmt.Sprintf(format, args...), m})
	}
}

// logQueueEvents copies the emulator's history of the first offending message to the event log.
func (sim *simulation) logQueueEvents() {
	m := sim.findOffendingMessage()
	if m == nil {
		return
	}
	for _, r := range sim.in.History() {
		if r.Body != m.getBody() && !*allEvents {
			continue
		}
		for _, e := range r.Events {
			sim.events = append(sim.events, event{e.At.Sub(sim.startTime), nil, "SQS: message %d %s (visibility %v)", []any{sim.findMessage(r.Body).id, e.Kind, e.Visibility}})
		}
	}
}

func (sim *simulation) findOffendingMessage() *message {
	for _, v := range sim.violations {
		if v.message != nil {
			return v.message
		}
	}
	return nil
}

// formatReport returns the violations, the scenario, the graphs, and the events of the first offending message.
func (sim *simulation) formatReport() string {
	sim.journalMutex.Lock()
	defer sim.journalMutex.Unlock()
	lines := []string{fmt.Sprintf("seed %d (repeat with -first %[1]d -seeds 1 -count 200)", sim.seed)}
	for _, v := range sim.violations {
		lines = append(lines, fmt.Sprintf("[%s] %s", v.check, v.text))
	}
	lines = append(lines, fmt.Sprintf("%+v", sim.scenario))
	for _, c := range sim.consumerInstances {
		lines = append(lines, c.name+": "+strings.Join(c.graph, " "))
	}
	offender := sim.findOffendingMessage()
	if offender != nil {
		lines = append(lines, "events of "+offender.describe()+":")
	}

	events := slices.DeleteFunc(slices.Clone(sim.events), func(e event) bool {
		return !*allEvents && offender != nil && e.parts != nil && !slices.ContainsFunc(e.parts, func(p part) bool { return p.message == offender })
	})
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	if excess := len(events) - maxReportedEvents; excess > 0 && !*allEvents {
		start := maxReportedEvents / 2
		events = slices.Replace(events, start, start+excess, event{at: events[start].at, format: "(%d events omitted)", args: []any{excess}})
	}
	for _, e := range events {
		lines = append(lines, fmt.Sprintf("%14v ", e.at.Round(time.Microsecond))+fmt.Sprintf(e.format, e.args...))
	}
	return strings.Join(lines, "\n")
}

func (m *message) describe() string {
	text := fmt.Sprintf("message %d (key %d", m.id, m.key)
	if m.defect != nil {
		text += ", defect " + string(m.defect.kind)
	}
	if m.predecessor != nil {
		text += fmt.Sprintf(", after %d in its group", m.predecessor.id)
	}
	return text + ")"
}

// summary counts, over all seeds, how often each check applied and how often it failed.
type summary struct {
	mu          sync.Mutex
	seedCounts  map[string]int
	failedSeeds int
}

func (s *summary) add(sim *simulation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range sim.counters {
		s.seedCounts[name]++
	}
	if len(sim.violations) > 0 {
		s.failedSeeds++
	}
}

func (s *summary) getFailedSeeds() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failedSeeds
}

func (s *summary) format() string {
	lines := []string{fmt.Sprintf("%d seeds failed; seeds by property:", s.failedSeeds)}
	for _, name := range slices.Sorted(maps.Keys(s.seedCounts)) {
		lines = append(lines, fmt.Sprintf("%7d %s", s.seedCounts[name], name))
	}
	return strings.Join(lines, "\n")
}
