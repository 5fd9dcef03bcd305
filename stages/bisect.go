package stages

import (
	"context"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Bisect wraps a batch sink for a store that fails a batch whole. It halves a failed batch until it has found the members that
// cause the failure, and fails only those. That takes about 2·log₂(n) calls for each, and 2n when the store is down. The store must
// leave nothing behind when it fails.
//
// A broker's messages are isolated without Bisect too, and more cheaply in an outage. Bisect also works for local sources and
// for the rows of a single message.
//
// In a run of one key's items, it stops at the first member that fails. It stops halving when the context ends, or when the error
// requests a delay or a stop, since those say nothing about a member. If fn is nil, it returns nil, which a sink rejects.
func Bisect[T any](fn func(context.Context, []T) error) func(context.Context, []T) error {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, batch []T) error {
		errs, isRun := map[int]error{}, operator.GetCall(ctx).IsRun()
		failRange := func(start, end int, err error) {
			for index := start; index < end; index++ {
				errs[index] = err
			}
		}
		var attempt func(start, end int)
		attempt = func(start, end int) {
			if len(errs) > 0 && isRun {
				failRange(start, end, operator.ErrSkipped)
				return
			}
			if ctx.Err() != nil { // these members get no call, so a message among them is skipped and does not fail
				failRange(start, end, operator.Await(ctx, nil, nil))
				return
			}
			// A panic must not unwind past the halves that are already stored, or they would fail with it.
			err := failure.CatchPanic(func() error { return fn(ctx, batch[start:end:end]) })
			memberErrs, _ := operator.GetMemberErrors(err, end-start) // an invalid index fails the whole range
			_, isDelayed := stream.GetDelay(err)
			switch {
			case err == nil:
			case memberErrs != nil:
				for index, memberErr := range memberErrs {
					errs[start+index] = memberErr
				}
			case end-start <= 1:
				errs[start] = err
			case ctx.Err() != nil || stream.IsFatal(err) || isDelayed:
				failRange(start, end, operator.MarkShared(err))
			default:
				attempt(start, (start+end)/2)
				attempt((start+end)/2, end)
			}
		}
		attempt(0, len(batch))
		return stream.Partial(errs)
	}
}
