package window

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	maxKeyBytes   = 64 << 10
	maxValueBytes = 4 << 20
)

var (
	errChainedWindows = errors.New("its input comes from a stored window, whose results are revised and retracted, so they would be " +
		"counted wrongly: compute both from the inputs, as in a, b := stages.Tee(in); window.Aggregate(a, window.Tumbling(time.Minute), ...); " +
		"window.Aggregate(b, window.Tumbling(time.Hour), ...)")
	errRetractedInput = stream.Permanent(errors.New("the input is a join's retraction, and a window cannot remove the member that it " +
		"withdraws: pass only pairs from a stored join to a stored window, with stages.Filter"))
)

// inputEncoder turns the items of one input into inputs of the store.
type inputEncoder[K comparable, T any] struct {
	*storeWriter
	input                         *keyedInput[K, T]
	keyCodec                      codec.Codec[K]
	valueCodec                    codec.Codec[T]
	getID                         func(T) string // nil if inputs have the IDs of their messages
	isAfterJoin, hasWholeMessages bool

	handle operator.Handle // of the item that is being added
}

func (w *storeWriter) addEncodedInput[K comparable, T any](input *keyedInput[K, T], keyCodec codec.Codec[K], valueCodec codec.Codec[T]) {
	properties := w.stage.GetProperties()
	e := &inputEncoder[K, T]{
		storeWriter: w, input: input, keyCodec: keyCodec, valueCodec: valueCodec,
		getID: getIDSetting[T]().Get(w.stage, nil), hasWholeMessages: !properties.CardinalityChanged,
	}
	addValue := e.addValue
	state := w.addInput(input.Input, func(item *operator.Item[T]) bool {
		e.handle = item.Handle
		if err, _ := operator.Apply(w.stage, item, addValue); err != nil {
			w.stage.Finish(item.Handle, err)
		}
		return !w.batch.isFull()
	})
	hasSource := func(kind string) bool {
		return slices.ContainsFunc(state.sources, func(source *sourceState) bool { return source.GetKind() == kind })
	}
	if e.isAfterJoin = hasSource(joinResultsKind); hasSource(windowResultsKind) {
		w.stage.AddBuildErrors(errChainedWindows)
	} else if e.getID == nil && (properties.FromLocal || properties.CardinalityChanged) {
		w.stage.AddBuildErrors(fmt.Errorf("a store recognizes duplicates by their message IDs, but here an input is not exactly one message, "+
			"because of a local source, FlatMap, Tee, Batch or Via: pass window.IdentifyBy with a func(%v) string", reflect.TypeFor[T]()))
	}
}

func (e *inputEncoder[K, T]) addValue(value T) error {
	if e.isAfterJoin && durable.IsRetractionID(operator.GetOrigin(e.handle).MessageID) {
		return errRetractedInput
	}
	eventTime, err := e.convertEventTime(e.input.getTime(value))
	if err != nil {
		return err
	}
	key, err := e.keyCodec.EncodeChecked(e.input.getKey(value), maxKeyBytes)
	if err != nil {
		return stream.Permanent(fmt.Errorf("the key cannot be stored: %w", err))
	}
	data, err := e.valueCodec.EncodeChecked(value, maxValueBytes)
	if err != nil {
		return stream.Permanent(fmt.Errorf("the value cannot be stored: %w", err))
	}
	sources := e.inputs[e.input.side].findSources(e.handle)
	isRecord := len(sources) == 1 && sources[0].isPartitioned()
	id, getFormerID, err := e.identifyInput(value, isRecord)
	if err != nil {
		return err
	}
	input := e.state.NewInput(e.input.side, key, []byte(id), eventTime, data)
	if getFormerID != nil {
		e.state.SetFormerIdentity(input, getFormerID)
	}
	e.observeInput(e.input.side, e.handle, eventTime, 0)
	e.addToBatch(input, e.handle, sources)
	if isRecord && e.hasWholeMessages {
		e.releaseKey(e.handle)
	}
	return nil
}

// identifyInput returns the identity of an input. For a record of a partitioned log, it also returns the one that version 1
// of the stored state had, which included the consumer group and no timestamp.
func (e *inputEncoder[K, T]) identifyInput(value T, isRecord bool) (id string, getFormerID func() string, err error) {
	if e.getID != nil {
		if id = e.getID(value); id == "" {
			err = stream.Permanent(errors.New("the function of window.IdentifyBy returned an empty ID, which would make unrelated inputs duplicates"))
		}
		return id, nil, err
	}
	origin := operator.GetOrigin(e.handle)
	switch {
	case origin.MessageID == "":
		return "", nil, stream.Fatal(errors.New("the source gives its messages no IDs, so a store cannot recognize duplicates: pass window.IdentifyBy"))
	case !isRecord:
		return origin.Address + "\x00" + origin.MessageID, nil, nil
	}
	return "\x00" + origin.MessageID, func() string {
		position, _, _ := strings.CutLast(origin.MessageID, "@")
		return origin.Address + "\x00" + position
	}, nil
}
