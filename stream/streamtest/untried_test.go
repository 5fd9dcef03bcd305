package streamtest_test

import (
	"context"
	"io"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func TestACallbackCanReleaseOrDelayItsItem(t *testing.T) {
	is := is.New(t)
	errs := []error{stream.ErrReleased, stream.RetryAfter(io.EOF, 0), stream.Permanent(io.EOF)}
	r := streamtest.RunSink(t, errs, func(in stream.Stream[error]) {
		stages.AckSink(in, func(_ context.Context, err error) error { return err })
	})
	is.Equal(r.Statuses(), []stream.Status{stream.Released, stream.Failed, stream.Failed})
	is.True(r.Outcomes[1].Delayed && !r.Outcomes[2].Delayed)
	is.True(!stream.IsPermanent(r.Outcomes[1].Err) && stream.IsPermanent(r.Outcomes[2].Err))
}
