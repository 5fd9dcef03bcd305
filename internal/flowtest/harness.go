package flowtest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// ErrInjected is an unclassified error for tests to return from callbacks.
var ErrInjected = errors.New("injected failure")

// Harness is a pipeline under test, with its log and its brokers.
type Harness struct {
	Pipeline *stream.Pipeline

	t         testing.TB
	startTime time.Time
	log       SyncList[string]
	brokers   []*Broker
	cancel    context.CancelFunc
	result    chan error
}

// NewHarness returns a harness with an empty pipeline. Outside a synctest bubble it runs in real time.
func NewHarness(t testing.TB, opts ...stream.Option) *Harness {
	h := &Harness{t: t, startTime: time.Now(), result: make(chan error, 1)}
	logger := stream.Logger(slog.New(slog.NewTextHandler(logWriter{&h.log}, nil)))
	h.Pipeline = stream.New(append([]stream.Option{logger}, opts...)...)
	return h
}

// RunTest runs f in a synctest bubble, which also fails the test if a goroutine leaks.
func RunTest(t *testing.T, f func(*testing.T, *Harness), opts ...stream.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := NewHarness(t, opts...)
		defer func() {
			if h.cancel != nil { // otherwise a deadlock panic would hide a failed assertion
				_ = h.Stop()
			}
		}()
		f(t, h)
	})
}

// RunSubtest calls [RunTest] in a subtest.
func RunSubtest(t *testing.T, name string, f func(*testing.T, *Harness), opts ...stream.Option) {
	t.Helper()
	t.Run(name, func(t *testing.T) { RunTest(t, f, opts...) })
}

// AddBroker adds a source of n messages.
func (h *Harness) AddBroker(n int) (*Broker, stream.Stream[int]) {
	b := NewBroker(n)
	h.brokers = append(h.brokers, b)
	return b, stream.FromSource(h.Pipeline, b)
}

// AddSliceSource adds a local source of the integers from 0 to n-1.
func (h *Harness) AddSliceSource(n int, opts ...stream.Option) stream.Stream[int] {
	return stream.FromSlice(h.Pipeline, Range(n), opts...)
}

// Start runs the pipeline in the background.
func (h *Harness) Start() {
	ctx, cancel := context.WithCancel(h.t.Context())
	h.cancel = cancel
	go func() { h.result <- h.Pipeline.Run(ctx) }()
}

// Drain cancels Run's context.
func (h *Harness) Drain() { h.cancel() }

// Wait returns Run's error, and fails the test unless every delivery was settled exactly once by then.
func (h *Harness) Wait() error {
	h.t.Helper()
	err := <-h.result
	h.cancel()
	h.cancel = nil
	for _, b := range h.brokers {
		if settlementErrors := b.ListSettlementErrors(); len(settlementErrors) > 0 {
			h.t.Errorf("%d settlement errors, the first is: %s", len(settlementErrors), settlementErrors[0])
		}
	}
	return err
}

// Run calls Start and then Wait.
func (h *Harness) Run() error {
	h.t.Helper()
	h.Start()
	return h.Wait()
}

// Stop calls Drain and then Wait.
func (h *Harness) Stop() error {
	h.t.Helper()
	h.Drain()
	return h.Wait()
}

// Elapsed returns the time since the harness was created.
func (h *Harness) Elapsed() time.Duration { return time.Since(h.startTime) }

// HasLogLine reports whether one log line contains all of parts.
func (h *Harness) HasLogLine(parts ...string) bool {
	return slices.ContainsFunc(h.log.All(), func(line string) bool { return containsAll(line, parts) })
}

// GetStageSnapshot returns the snapshot of the stage with that name.
func (h *Harness) GetStageSnapshot(name string) stream.StageSnapshot {
	all := h.Pipeline.Snapshot().Stages
	return all[slices.IndexFunc(all, func(s stream.StageSnapshot) bool { return s.Name == name })]
}

type logWriter struct{ lines *SyncList[string] }

func (w logWriter) Write(line []byte) (int, error) {
	w.lines.Add(string(line))
	return len(line), nil
}

// ErrorContainsAll reports whether err is non-nil and its text contains all of parts.
func ErrorContainsAll(err error, parts ...string) bool {
	return err != nil && containsAll(err.Error(), parts)
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// SyncList is an append-only slice that is safe for concurrent use.
type SyncList[T any] struct {
	mu     sync.Mutex
	values []T
}

// Add appends v.
func (l *SyncList[T]) Add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values = append(l.values, v)
}

// All returns a copy of the values.
func (l *SyncList[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

// Recording holds the values that a sink received, and the elapsed time at which it received each.
type Recording[T any] struct {
	SyncList[T]
	Times SyncList[time.Duration]
}

// AddRecordingSink consumes in with a sink that records and acknowledges every value.
func AddRecordingSink[T any](h *Harness, in stream.Stream[T], opts ...stream.Option) *Recording[T] {
	recording := &Recording[T]{}
	stages.AckSink(in, func(_ context.Context, v T) error {
		recording.Add(v)
		recording.Times.Add(h.Elapsed())
		return nil
	}, opts...)
	return recording
}
