package window

import (
	"cmp"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	defaultMaxClockSkew = 12 * time.Hour
	defaultIdleTimeout  = 2 * time.Second
	defaultRetention    = 4 * 24 * time.Hour
	defaultMaxWindows   = 2_000_000
	defaultMaxMembers   = 10_000_000
)

// Store keeps the state of window stages. Package pgstore has one on PostgreSQL, and package memstore one for tests.
type Store = storage.Store

var (
	inMemorySetting = operator.NewSetting[bool]("InMemory", nil)
	inStoreSetting  = operator.NewSetting("InStore", func(store Store) error {
		value := reflect.ValueOf(store)
		return argument.RequireNonNil("store", store != nil && (value.Kind() != reflect.Pointer || !value.IsNil()))
	})
	graceSetting        = operator.NewSetting("Grace", func(d time.Duration) error { return validateDuration("grace", d) })
	clockSkewSetting    = operator.NewSetting("MaxClockSkew", func(d time.Duration) error { return validateDuration("skew", d) })
	idleTimeoutSetting  = operator.NewSetting("IdleTimeout", func(d time.Duration) error { return validatePositiveDuration("timeout", d) })
	earlyResultsSetting = operator.NewSetting("EarlyResults", func(d time.Duration) error { return validatePositiveDuration("interval", d) })
	retentionSetting    = operator.NewSetting("Retention", func(d time.Duration) error { return validatePositiveDuration("retention", d) })
	maxWindowsSetting   = operator.NewSetting("MaxWindows", func(n int) error { return argument.RequirePositive("count", n) })
	maxMembersSetting   = operator.NewSetting("MaxMembers", func(n int) error { return argument.RequirePositive("count", n) })

	// typedSettings holds the settings whose values have a type parameter, by the type of the value.
	typedSettings sync.Map
)

// InMemory keeps the stage's state in memory, which is the default unless a broker feeds the stage. Run rejects it behind a
// FIFO queue, Kafka or ordering.GroupBy, where a key has one unfinished item and so no window could fill.
func InMemory() stream.Option { return inMemorySetting.NewOption(true) }

// InStore keeps the stage's state in store, under the stage's [stream.Name], which it requires. All stages with that name
// on that store are replicas of one another, and must have the same windows and types.
func InStore(store Store) stream.Option { return inStoreSetting.NewOption(store) }

// Grace keeps windows open for a further duration of event time. It trades latency for fewer further results and
// revisions when inputs are out of order. The default is 0.
func Grace(duration time.Duration) stream.Option { return graceSetting.NewOption(duration) }

// IdleTimeout sets how long a source must be silent before it stops keeping windows open. A source for which longer silences
// are usual gets more time, and a slice or an unhealthy source is never idle. The default is two seconds.
func IdleTimeout(timeout time.Duration) stream.Option { return idleTimeoutSetting.NewOption(timeout) }

// EarlyResults also emits each open window that has changed, about once in interval, with [Result.Early] set. In memory,
// [Aggregate] copies its accumulator as a store would encode it, so it may need a [Codec]. A [Join] has no early results.
func EarlyResults(interval time.Duration) stream.Option {
	return earlyResultsSetting.NewOption(interval)
}

// MaxClockSkew sets how far ahead of the wall clock an event time may be. A later one fails its input. The default is 12 hours.
func MaxClockSkew(skew time.Duration) stream.Option { return clockSkewSetting.NewOption(skew) }

// Retention sets how long a store keeps a window, and the IDs of its inputs, after its last result is done. It should
// exceed the time for which an input or its duplicate can be delayed. The default is four days, as for an SQS queue.
func Retention(duration time.Duration) stream.Option { return retentionSetting.NewOption(duration) }

// MaxWindows bounds the open windows in memory, and so the keys. Each input of a join counts as a window. At the bound,
// the windows that end first are emitted early. The default is 2,000,000.
func MaxWindows(count int) stream.Option { return maxWindowsSetting.NewOption(count) }

// MaxMembers bounds the inputs that the open windows hold in memory. At the bound, the windows that end first are emitted
// early. In a store it bounds one result of [Collect]: a larger one fails, and stays due. The default is 10,000,000.
func MaxMembers(count int) stream.Option { return maxMembersSetting.NewOption(count) }

// IdentifyBy has a store treat inputs of type T as duplicates if they have the same key and the same ID. The default ID
// is the source's address and the message's ID, or a Kafka record's topic, partition, offset and timestamp. It does not
// recognize a message that its producer sent twice.
//
// Run requires this option when an input is not exactly one message: from a local source, or after FlatMap, Tee, Batch or
// Via. So does a source without message IDs, such as a submitter. A [Join] of two types takes one for each.
func IdentifyBy[T any](getID func(T) string) stream.Option { return getIDSetting[T]().NewOption(getID) }

// Codec sets how a store encodes the inputs, keys or accumulators of type T. Keys must have the same encoding exactly when they are
// equal. By default a string is stored as it is and any other type as JSON, and Run rejects a type that JSON would
// silently change, such as one with an unexported field. decode must not change its argument.
func Codec[T any](encode func(T) ([]byte, error), decode func([]byte) (T, error)) stream.Option {
	return getCodecSetting[T]().NewOption(codec.Codec[T]{Encode: encode, Decode: decode})
}

func getIDSetting[T any]() *operator.Setting[func(T) string] {
	return getTypedSetting[T]("IdentifyBy", func(getID func(T) string) error { return argument.RequireNonNil("getID", getID != nil) })
}

func getCodecSetting[T any]() *operator.Setting[codec.Codec[T]] {
	return getTypedSetting[T]("Codec", func(c codec.Codec[T]) error {
		return cmp.Or(argument.RequireNonNil("encode", c.Encode != nil), argument.RequireNonNil("decode", c.Decode != nil))
	})
}

// getTypedSetting returns the one setting with values of type V. A stage reads only the settings of its own types, so
// Run rejects an option for any other type.
func getTypedSetting[T, V any](name string, validate func(V) error) *operator.Setting[V] {
	setting, _ := typedSettings.LoadOrStore(reflect.TypeFor[V](), operator.NewSetting(fmt.Sprintf("%s[%v]", name, reflect.TypeFor[T]()), validate))
	return setting.(*operator.Setting[V])
}
