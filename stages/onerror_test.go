package stages_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// discardEOF is a typical error handler: it discards io.EOF failures and returns all others for redelivery.
var discardEOF = stages.OnError(func(_ context.Context, _ stream.Info, err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
})

func TestOnErrorDiscardsOnlyMembersWhoseErrorItHandles(t *testing.T) {
	retry := stages.Retry(2, ms)
	for name, c := range map[string]struct {
		chain    []stream.Interceptor
		attempts []error
		codes    string
	}{
		"alone": {
			[]stream.Interceptor{discardEOF},
			[]error{stream.Partial(map[int]error{0: io.EOF, 2: errInjected})},
			"ddf",
		},
		"outside a retry that skips a member": {
			[]stream.Interceptor{discardEOF, retry},
			[]error{stream.Partial(map[int]error{0: errInjected, 2: stream.Permanent(errInjected)}), io.EOF},
			"ddf",
		},
		"inside a retry": {
			[]stream.Interceptor{retry, discardEOF},
			[]error{stream.Partial(map[int]error{0: io.EOF, 1: errInjected, 2: errInjected}), stream.Partial(map[int]error{0: errInjected, 1: io.EOF})},
			"dfd",
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(3)
			calls := 0
			stages.AckSink(stages.Batch(in, 3, time.Hour), func(context.Context, []int) error {
				calls++
				return c.attempts[calls-1]
			}, stream.Intercept(c.chain...))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), c.codes)
			is.Equal(calls, len(c.attempts))
		})
	}
}

func TestOnErrorFailsIndivisibleBatchUnlessAllErrorsAreDiscarded(t *testing.T) {
	for codes, other := range map[string]error{"fff": errInjected, "ddd": stream.Discard(errInjected)} {
		flowtest.RunSubtest(t, codes, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(3)
			copied := stages.Map(stages.Batch(in, 3, time.Hour), func(_ context.Context, batch []int) ([]int, error) {
				return slices.Clone(batch), nil
			})
			stages.AckSink(copied, func(context.Context, []int) error {
				return stream.Partial(map[int]error{0: io.EOF, 2: other})
			}, stream.Intercept(discardEOF))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), codes)
		})
	}
}

func TestOnErrorContextIdentifiesFailedMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(4)
		var failedOrigins [][]int
		recordErrors := stages.OnError(func(ctx context.Context, _ stream.Info, err error) error {
			failedOrigins = append(failedOrigins, stream.Origins[int](ctx))
			return err
		})
		stages.AckSink(stages.Batch(in, 4, time.Hour), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 1, 3)), stream.Intercept(recordErrors))
		is.NoErr(h.Run())
		is.Equal(failedOrigins, [][]int{{1}, {3}})
	})
}

func TestRetriedBatchErrorKeepsOriginalIndexes(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(4)
		var memberErrors map[int]error
		recordErrors := func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
			err := next(ctx)
			memberErrors = stream.PartialErrors(err)
			return err
		}
		stages.AckSink(stages.Batch(in, 4, time.Hour), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 3)), stream.Intercept(recordErrors, stages.Retry(2, ms)))
		is.NoErr(h.Run())
		is.Equal(memberErrors, map[int]error{3: errInjected})
	})
}
