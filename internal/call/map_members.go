package call

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
)

// MapMembers calls fn on a batch, and writes one result for each member that succeeds, with that member's own handle.
// The other members are settled as by Consume. The item must be indexable.
func MapMembers[A, B any](invoker *Invoker, item *ack.Item[[]A], output *engine.Edge[B], fn func(context.Context, []A) ([]B, error)) {
	c := invoker.beginCall(item.Handle, false)
	var (
		results      []B           // of the last attempt on the whole batch, by index
		retryResults map[*member]B // of the attempts on some members
	)
	attempt := func(ctx context.Context, values []A) error {
		var members []*member
		if c.result != nil {
			members = c.result.root.listRetryMembers()
		}
		attemptResults, err := fn(ctx, values)
		partial := failure.FindPartial(err)
		switch {
		case err != nil && (partial == nil || len(partial.Errors) == len(values)):
		case len(attemptResults) != len(values):
			return fmt.Errorf("the function returned %d results for %d inputs: return one result for each input, at its index", len(attemptResults), len(values))
		case members == nil:
			results = attemptResults
		default:
			if retryResults == nil {
				retryResults = map[*member]B{}
			}
			for i, m := range members {
				retryResults[m] = attemptResults[i]
			}
		}
		return err
	}
	writeAll := func() {
		for i, handle := range ack.TakeMembers(item.Handle) {
			output.Put(ack.Item[B]{Value: results[i], Handle: handle})
		}
	}

	forward := func(m *member) {
		if m == &c.result.root {
			writeAll()
		} else if result, ok := retryResults[m]; ok {
			output.Put(ack.Item[B]{Value: result, Handle: m.handle})
		} else {
			output.Put(ack.Item[B]{Value: results[m.index], Handle: m.handle})
		}
	}
	defer endCall(c, item, forward)
	c.maxDepth = 1
	err := attemptMembers(c, item.Value, attempt)
	if err == nil && c.result == nil && c.hasSucceeded {
		invoker.RecordSuccess(item.Handle)
		writeAll()
		return
	}
	concludeMembers(c, item.Value, attempt, err, forward)
}
