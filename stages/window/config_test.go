package window_test

import (
	"context"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

func TestRunRejectsAnInvalidStage(t *testing.T) {
	type options = []stream.Option
	addSlice := func(p *stream.Pipeline) eventStream { return stream.FromSlice(p, []event{}) }
	addQueue := func(name string) func(*stream.Pipeline) eventStream {
		return func(p *stream.Pipeline) eventStream {
			return stages.Map(sqs.Source(p, sqstest.New().Client(), name), sqs.JSON[event])
		}
	}
	addGroupBy := func(p *stream.Pipeline) eventStream { return ordering.GroupBy(addSlice(p), event.GetKey) }
	addFlatMap := func(p *stream.Pipeline) eventStream {
		return stages.FlatMap(addQueue("q")(p), func(context.Context, event, func(event) error) error { return nil })
	}
	addShortLived := func(p *stream.Pipeline) eventStream {
		_, events := broker.NewSource[event](p, broker.Config{Kind: "Lambda", IsShortLived: true})
		return events
	}
	minute, store, name := window.Tumbling(time.Minute), window.InStore(memstore.New()), stream.Name("w")
	for _, test := range []struct {
		expected  string
		addSource func(*stream.Pipeline) eventStream
		spec      window.Spec
		opts      options
	}{
		{"spec is the zero value", addSlice, window.Spec{}, nil},
		{"size is 0s", addSlice, window.Tumbling(0), buildStoreOptions(memstore.New())},
		{"gap is -1s", addSlice, window.Session(-time.Second), nil},
		{"it must be at most", addSlice, window.Tumbling(1 << 62), nil},
		{"slide must not exceed size", addSlice, window.Sliding(time.Second, time.Minute), nil},
		{"86400 windows", addSlice, window.Sliding(24*time.Hour, time.Second), nil},
		{"location is nil", addSlice, window.Days(nil), nil},
		{"firstDay is 7", addSlice, window.Weeks(time.UTC, 7), nil},
		{"time.Local can differ", addSlice, window.Months(time.Local), buildStoreOptions(memstore.New())},
		{"timeout is 0s", addSlice, minute, options{window.IdleTimeout(0)}},
		{"interval is -1ns", addSlice, minute, options{window.EarlyResults(-1)}},
		{"grace is -1ns", addSlice, minute, options{window.Grace(-1)}},
		{"Retention has no effect", addSlice, minute, options{window.Retention(time.Hour)}},
		{"MaxWindows has no effect", addSlice, minute, buildStoreOptions(memstore.New(), window.MaxWindows(1))},
		{"IdentifyBy[int] has no effect", addQueue("q"), minute, options{store, name, window.IdentifyBy(func(int) string { return "" })}},
		{"store is nil", addSlice, minute, options{window.InStore((*memstore.Store)(nil))}},
		{"remove one", addSlice, minute, options{window.InMemory(), store}},
		{"choose its mode", addQueue("q"), minute, nil},
		{"could never fill", addQueue("q.fifo"), minute, options{window.InMemory()}},
		{"could never fill", addGroupBy, minute, nil},
		{"pass stream.Name", addQueue("q"), minute, options{store}},
		{"without NUL", addQueue("q"), minute, options{store, stream.Name("\x00")}},
		{"pass window.IdentifyBy", addSlice, minute, options{store, name}},
		{"pass window.IdentifyBy", addFlatMap, minute, options{store, name}},
		{"one invocation", addShortLived, minute, options{store, name}},
	} {
		p := newPipeline()
		addRecorder(window.Collect(test.addSource(p), test.spec, event.GetKey, event.GetTime, test.opts...))
		if err := p.Run(t.Context()); !containsError(err, test.expected) {
			t.Errorf("Run returned %v, expected an error that contains %q", err, test.expected)
		}
	}
}

func TestRunRejectsNilFunctions(t *testing.T) {
	_, err := runOnSlice(t, nil, func(in eventStream) stream.Stream[window.Result[string, int]] {
		return window.Aggregate[event, string, int](in, window.Session(time.Second), nil, nil, nil, nil)
	})
	for _, name := range []string{"key function", "time function", "add function", "merge function"} {
		is.New(t).True(containsError(err, name))
	}
}
