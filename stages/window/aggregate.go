package window

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Collect emits the members of each key's windows, in order of event time.
//
// Windows that close together are emitted in the order of their ends. The package comment says when a window closes,
// when an input is done, and what a drain does in each mode.
func Collect[T any, K comparable](in stream.Stream[T], spec Spec, getKey func(T) K, getTime func(T) time.Time, opts ...stream.Option) stream.Stream[Result[K, []T]] {
	return addWindowStage("window.Collect", in, spec, getKey, getTime, opts, fold[T, memberList[T], []T]{
		add: (*memberList[T]).addMember, merge: (*memberList[T]).mergeList, keepsMembers: true,
		finish: func(list memberList[T]) []T { return list.sortMembers(getTime) },
		clone: func(list memberList[T]) memberList[T] {
			list.values = slices.Clone(list.values)
			return list
		},
	})
}

// Aggregate is [Collect] that folds each window's members into an accumulator, which starts as the zero value of A. In
// memory it keeps only the accumulator. A store keeps the members.
//
// add returns the accumulator with one more value, and merge combines two accumulators. Both may modify their first argument,
// and neither may depend on the order of the values. Sessions require merge. With it, a store caches accumulators, so that a
// revision adds only the new members and sliding windows share their work. Without it, each result folds all its members.
func Aggregate[T any, K comparable, A any](in stream.Stream[T], spec Spec, getKey func(T) K, getTime func(T) time.Time,
	add func(A, T) A, merge func(A, A) A, opts ...stream.Option,
) stream.Stream[Result[K, A]] {
	f := fold[T, A, A]{
		add:       func(accumulator *A, value T, _ int64) { *accumulator = add(*accumulator, value) },
		finish:    func(accumulator A) A { return accumulator },
		readCodec: readAccumulatorCodec[A], userFunctions: []any{add, merge},
	}
	if merge != nil {
		f.merge = func(accumulator *A, other A) { *accumulator = merge(*accumulator, other) }
	}
	return addWindowStage("window.Aggregate", in, spec, getKey, getTime, opts, f, argument.RequireNonNil("add function", add != nil),
		argument.RequireNonNil("merge function of a session", merge != nil || spec.spec.Kind != eventtime.Session))
}

// Debounce emits a key's last value once the key has had no input for gap. It is the value with the latest event time in
// each [Session], whatever the order of arrival. If several have that time, it is one of them.
func Debounce[T any, K comparable](in stream.Stream[T], gap time.Duration, getKey func(T) K, getTime func(T) time.Time, opts ...stream.Option) stream.Stream[Result[K, T]] {
	return addWindowStage("window.Debounce", in, Session(gap), getKey, getTime, opts, fold[T, lastValue[T], T]{
		add: func(last *lastValue[T], value T, eventTime int64) {
			last.keepLater(lastValue[T]{value, eventTime, true})
		},
		merge:     (*lastValue[T]).keepLater,
		finish:    func(last lastValue[T]) T { return last.value },
		clone:     func(last lastValue[T]) lastValue[T] { return last },
		readCodec: readLastValueCodec[T], userFunctions: []any{getTime},
	})
}

// fold computes a window's value of type V from members of type T, through an accumulator whose zero value is empty.
type fold[T, A, V any] struct {
	add          func(accumulator *A, value T, eventTime int64)
	merge        func(accumulator *A, other A)
	finish       func(A) V
	keepsMembers bool // the accumulator grows with each member
	// clone copies an accumulator for an early result. If it is nil, the codec does that.
	clone func(A) A
	// readCodec returns the codec of accumulators. It is nil if they are not worth caching.
	readCodec func(*operator.Stage) (codec.Codec[A], error)
	// userFunctions are those on which a cached accumulator depends.
	userFunctions []any
}

func addWindowStage[T any, K comparable, A, V any](kind string, in stream.Stream[T], spec Spec, getKey func(T) K, getTime func(T) time.Time,
	opts []stream.Option, f fold[T, A, V], argumentErrs ...error,
) stream.Stream[Result[K, V]] {
	stage, reader := operator.NewStage(in, operator.Spec{Kind: kind, Options: opts, StartsWork: true, CombinesInputs: true})
	stage.AddBuildErrors(argumentErrs...)
	input, c := newKeyedInput(stage, reader, 0, getKey, getTime), readConfig(stage, spec.spec)
	if c.store != nil {
		return foldInStore(c, input, f)
	}
	return foldInMemory(c, input, f)
}

type memberList[T any] struct {
	values      []T
	lastTime    int64
	isUnordered bool
}

func (l *memberList[T]) addMember(value T, eventTime int64) {
	if eventTime < l.lastTime && len(l.values) > 0 {
		l.isUnordered = true
	}
	l.values, l.lastTime = append(l.values, value), eventTime
}

// mergeList copies the shorter list, so that a member is copied a logarithmic number of times however sessions merge.
func (l *memberList[T]) mergeList(other memberList[T]) {
	if len(other.values) > len(l.values) {
		l.values, other.values = other.values, l.values
	}
	l.values, l.isUnordered = append(l.values, other.values...), true
}

// sortMembers returns the values by event time, and those with equal times in the order of their arrival.
func (l *memberList[T]) sortMembers(getTime func(T) time.Time) []T {
	if !l.isUnordered {
		return l.values
	}
	type sortKey struct {
		eventTime int64
		index     int
	}
	keys := make([]sortKey, len(l.values))
	for i, value := range l.values {
		keys[i] = sortKey{getTime(value).UnixNano(), i}
	}
	slices.SortFunc(keys, func(a, b sortKey) int { return cmp.Or(cmp.Compare(a.eventTime, b.eventTime), a.index-b.index) })
	sorted := make([]T, len(keys))
	for i, key := range keys {
		sorted[i] = l.values[key.index]
	}
	return sorted
}

type lastValue[T any] struct {
	value     T
	eventTime int64
	isSet     bool
}

func (l *lastValue[T]) keepLater(other lastValue[T]) {
	if other.isSet && (!l.isSet || other.eventTime >= l.eventTime) {
		*l = other
	}
}
