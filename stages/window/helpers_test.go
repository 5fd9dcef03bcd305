package window_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

type (
	event       = windowtest.Event
	eventStream = stream.Stream[event]
	listResult  = window.Result[string, []event]
	pairResult  = window.Result[string, window.Pair[event, event]]
)

// pastTime is a day before the start of virtual time.
var pastTime = time.Date(1999, 12, 31, 0, 0, 0, 0, time.UTC)

func newEvent(id string, second int) event {
	return event{ID: id, Key: "k", Time: pastTime.Add(time.Duration(second) * time.Second)}
}

func runInBubble(t *testing.T, test func(t *testing.T, is *is.I)) {
	synctest.Test(t, func(t *testing.T) { test(t, is.New(t)) })
}

func buildStoreOptions(store window.Store, opts ...stream.Option) []stream.Option {
	return append(opts, window.InStore(store), stream.Name("w"), window.IdentifyBy(event.GetID))
}

// runInEachMode runs test with the options for memory, and with those for a new store.
func runInEachMode(t *testing.T, test func(t *testing.T, is *is.I, opts ...stream.Option)) {
	t.Run("memory", func(t *testing.T) {
		runInBubble(t, func(t *testing.T, is *is.I) { test(t, is, window.InMemory(), stream.Name("w")) })
	})
	t.Run("store", func(t *testing.T) {
		runInBubble(t, func(t *testing.T, is *is.I) { test(t, is, buildStoreOptions(memstore.New())...) })
	})
}

func collectMinutes(opts ...stream.Option) func(eventStream) stream.Stream[listResult] {
	return func(in eventStream) stream.Stream[listResult] {
		return window.Collect(in, window.Tumbling(time.Minute), event.GetKey, event.GetTime, opts...)
	}
}

func newPipeline(opts ...stream.Option) *stream.Pipeline {
	return stream.New(append(opts, stream.Logger(slog.New(slog.DiscardHandler)))...)
}

// recorder is a sink that keeps what it accepts.
type recorder[T any] struct {
	mu     sync.Mutex
	values []T
}

func addRecorder[T any](in stream.Stream[T]) *recorder[T] {
	r := &recorder[T]{}
	stages.AckSink(in, func(_ context.Context, value T) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.values = append(r.values, value)
		return nil
	})
	return r
}

func (r *recorder[T]) getValues() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}

func runOnSlice[T, R any](t *testing.T, values []T, build func(stream.Stream[T]) stream.Stream[R]) ([]R, error) {
	p := newPipeline()
	results := addRecorder(build(stream.FromSlice(p, values)))
	err := p.Run(t.Context())
	return results.getValues(), err
}

// startPipeline runs p, and returns a function that drains it and returns Run's error.
func startPipeline(t *testing.T, p *stream.Pipeline) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func getStageSnapshot(p *stream.Pipeline, name string) stream.StageSnapshot {
	snapshots := p.Snapshot().Stages
	return snapshots[slices.IndexFunc(snapshots, func(s stream.StageSnapshot) bool { return s.Name == name })]
}

func describeFlags[V any](result window.Result[string, V]) (flags string) {
	if result.Partial {
		flags += " partial"
	}
	if result.Early {
		flags += " early"
	}
	if result.Retraction {
		flags += " retraction"
	}
	return flags
}

// describeResults lists each result as its members, in their order, followed by its flags.
func describeResults(results []listResult) string {
	var descriptions []string
	for _, result := range results {
		var ids string
		for _, member := range result.Value {
			ids += member.ID
		}
		descriptions = append(descriptions, strings.TrimSpace(ids+describeFlags(result)))
	}
	return strings.Join(descriptions, ", ")
}

func describePairs(results []pairResult) string {
	var descriptions []string
	for _, result := range results {
		descriptions = append(descriptions, windowtest.FormatPair(result.Value.Left, result.Value.Right)+describeFlags(result))
	}
	return strings.Join(descriptions, ", ")
}

func containsError(err error, text string) bool { return strings.Contains(fmt.Sprint(err), text) }
