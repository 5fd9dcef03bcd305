package window

import (
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
)

// Result is the value of one key's window. Key, Start, End and Partial together identify it.
type Result[K comparable, V any] struct {
	Key K
	// Start and End are in UTC. The window contains the event times from Start up to, but not including, End.
	Start, End time.Time
	Value      V
	// Revision orders a key's results. In a store it increases across restarts and replicas, and a higher revision of
	// a window replaces a lower one. In memory it counts from 1 in each run, and no result replaces another.
	Revision int64
	// Partial says that other inputs of this window may be in other results, so this one must not replace them. In a
	// store that happens only to an input that arrives after its window's [Retention].
	Partial bool
	// Retraction withdraws the lower revisions of this result: a session has been replaced by a longer one, or a join's
	// unmatched input has found a partner. Only a store emits retractions. A session's retraction has no Value.
	Retraction bool
}

func newResult[K comparable, V any](spec *eventtime.Spec, key K, span eventtime.Span, value V) Result[K, V] {
	if spec.Kind == eventtime.Join {
		span.End-- // a join's bound is inclusive
	}
	return Result[K, V]{Key: key, Start: time.Unix(0, span.Start).UTC(), End: time.Unix(0, span.End).UTC(), Value: value}
}
