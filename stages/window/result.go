package window

import (
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
)

// Result is the value of one key's window. Key, Start, End and Part together identify it.
type Result[K comparable, V any] struct {
	Key K
	// Start and End are in UTC. The window contains the event times from Start up to, but not including, End.
	Start, End time.Time
	Value      V
	// Revision orders a key's results, and a higher revision of a result replaces a lower one. In a store it increases
	// across restarts, replicas and restores. In memory it counts from 1 in each run, and only early results are replaced.
	Revision int64
	// Partial says that other inputs of this window may be in other results, so this one must not replace them. In a
	// store that happens only to an input that arrives after its window's [Retention].
	Partial bool
	// Part is 0 for a whole result. Each partial result of a window has its own positive number, so that they add up. The
	// numbers are not consecutive.
	Part int64
	// Early says that the window is still open, and that a higher revision will follow. See [EarlyResults].
	Early bool
	// Retraction withdraws the lower revisions of this result: a session has been replaced by a longer one, or a join's
	// unmatched input has found a partner. In memory only early results are retracted. A window's retraction has no Value.
	Retraction bool
}

func newResult[K comparable, V any](spec *eventtime.Spec, key K, span eventtime.Span, part, revision int64) Result[K, V] {
	if spec.Kind == eventtime.Join {
		span.End-- // a join's bound is inclusive
	}
	return Result[K, V]{Key: key, Start: time.Unix(0, span.Start).UTC(), End: time.Unix(0, span.End).UTC(), Revision: revision, Partial: part != 0, Part: part}
}
