package stream_test

import (
	"strings"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestInvalidGraphErrorNamesStageAndFix(t *testing.T) {
	type harness = *flowtest.Harness
	noopSink := flowtest.NoopSink[int]
	for name, c := range map[string]struct {
		build         func(harness, intStream)
		expectedParts []string
	}{
		"unconsumed stream": {func(_ harness, in intStream) { stages.Map(in, flowtest.Identity) }, []string{`"Map"`, "AckSink"}},
		"unconsumed branch": {func(h harness, in intStream) {
			branches, _ := stages.Route(in, flowtest.IdentityKey, []int{1, 2})
			flowtest.AddRecordingSink(h, branches[1])
		}, []string{`"Route"`, "key 2", "the rest"}},
		"read twice": {func(_ harness, in intStream) {
			stages.AckSink(in, noopSink)
			stages.AckSink(in, noopSink)
		}, []string{`"AckSink#2"`, "already read", "Tee"}},
		"one batcher reused": {func(h harness, in intStream) {
			batches := stages.Batch(in, 2, 0)
			flowtest.AddRecordingSink(h, stages.Merge(batches, batches))
		}, []string{`"Batch"`, "already read"}},
		"two pipelines": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.Merge(in, stream.FromSlice(stream.New(), []int{1})))
		}, []string{`"Merge"`, "another pipeline"}},
		"one name twice":      {func(h harness, in intStream) { flowtest.AddRecordingSink(h, in, stream.Name("FromSource")) }, []string{`"FromSource"`, "its own"}},
		"an empty name":       {func(h harness, in intStream) { flowtest.AddRecordingSink(h, in, stream.Name("")) }, []string{`"AckSink"`, "empty"}},
		"no workers":          {func(h harness, in intStream) { flowtest.AddRecordingSink(h, in, stream.Workers(0)) }, []string{`"AckSink"`, "Workers", "greater than zero"}},
		"unsupported option":  {func(h harness, in intStream) { flowtest.AddRecordingSink(h, stages.Take(in, 1, stream.Workers(2))) }, []string{`"Take"`, "Workers", "remove"}},
		"a pipeline's option": {func(h harness, in intStream) { flowtest.AddRecordingSink(h, in, stream.DrainTimeout(1)) }, []string{`"AckSink"`, "DrainTimeout", "stream.New"}},
		"a nil function":      {func(_ harness, in intStream) { stages.AckSink(in, nil) }, []string{`"AckSink"`, "nil"}},
		"a nil interceptor":   {func(h harness, in intStream) { flowtest.AddRecordingSink(h, in, stream.Intercept(nil)) }, []string{`"AckSink"`, "interceptor is nil"}},
		"a nil channel": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.Merge(in, stream.FromChan[int](h.Pipeline, nil)))
		}, []string{`"FromChan"`, "nil"}},
		"a nil key":                    {func(h harness, in intStream) { flowtest.AddRecordingSink(h, ordering.GroupBy[int, int](in, nil)) }, []string{`"GroupBy"`, "key function"}},
		"invalid size":                 {func(h harness, in intStream) { flowtest.AddRecordingSink(h, stages.Batch(in, 0, -1)) }, []string{`"Batch"`, "size is 0", "negative"}},
		"aligned batch with zero wait": {func(h harness, in intStream) { flowtest.AddRecordingSink(h, stages.Batch(in, 1, 0, stages.Aligned())) }, []string{`"Batch"`, "Aligned"}},
		"invalid rate":                 {func(h harness, in intStream) { flowtest.AddRecordingSink(h, stages.Throttle(in, 0, 0)) }, []string{`"Throttle"`, "count", "period"}},
		"invalid rate by key": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.ThrottleBy(in, flowtest.IdentityKey, 0, 0))
		}, []string{`"ThrottleBy"`, "count"}},
		"invalid limit": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.LimitBy(in, flowtest.IdentityKey, 0))
		}, []string{`"LimitBy"`, "limit"}},
		"invalid Dedup size and age": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.Dedup(in, flowtest.IdentityKey, 0, 0))
		}, []string{`"Dedup"`, "size", "age"}},
		"invalid count": {func(h harness, in intStream) { flowtest.AddRecordingSink(h, stages.Take(in, -1)) }, []string{`"Take"`, "negative"}},
		"bad weights": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.MergeWeighted([]intStream{in}, []int{1, 0}))
		}, []string{`"MergeWeighted"`, "2 weights", "weight is 0"}},
		"a route listed twice": {func(_ harness, in intStream) { stages.Route(in, flowtest.IdentityKey, []int{4, 4}) }, []string{`"Route"`, "lists 4 twice"}},
		"Overflow with no broker": {func(h harness, in intStream) {
			flowtest.AddRecordingSink(h, stages.Merge(in, stages.LimitBy(h.AddSliceSource(1), flowtest.IdentityKey, 1, stream.Overflow(1))))
		}, []string{`"LimitBy"`, "Overflow", "remove"}},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(1)
			c.build(h, in)
			if err := h.Run(); !flowtest.ErrorContainsAll(err, c.expectedParts...) {
				t.Errorf("Run returned %v, expected an error that contains %q", err, c.expectedParts)
			}
			is.Equal(b.GetReceiveCount(), 0)
		})
	}
}

func TestEmptyPipelineAndInvalidOptionsAreRejected(t *testing.T) {
	err := stream.New(stream.Logger(nil), stream.DrainTimeout(-1), stream.Workers(2)).Run(t.Context())
	is.New(t).True(flowtest.ErrorContainsAll(err, "no stages", "Logger", "DrainTimeout", "Workers"))
}

func TestPipelineRunsOnlyOnce(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		flowtest.AddRecordingSink(h, h.AddSliceSource(1))
		is.NoErr(h.Run())
		is.True(flowtest.ErrorContainsAll(h.Run(), "runs once"))
		defer func() { is.True(strings.Contains(recover().(string), "after Run")) }()
		h.AddSliceSource(1)
	})
}

func TestCollectRejectsBrokerStream(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		_, err := stream.Collect(t.Context(), stages.Map(in, flowtest.Identity))
		is.True(flowtest.ErrorContainsAll(err, `"Collect"`, "AckSink"))
		is.Equal(b.GetOutcomeCodes(), "-")
	})
}

func TestRejectedGraphClosesOutputChannels(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		ch := stream.ToChan(h.AddSliceSource(1, stream.Workers(2)))
		is.True(h.Run() != nil)
		_, open := <-ch
		is.True(!open)
	})
}
