package window

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stream/operator"
)

// findCodec returns the user's codec for T, or else the result of newDefault.
func findCodec[T any](stage *operator.Stage, newDefault func() (codec.Codec[T], error)) (codec.Codec[T], error) {
	if given := getCodecSetting[T]().Get(stage, codec.Codec[T]{}); given.Encode != nil {
		return given, nil
	}
	return newDefault()
}

// readCodec returns the codec of a type that a store must keep, and describes the type in stored.
func readCodec[T any](stage *operator.Stage, isKey bool, stored *durable.Type) codec.Codec[T] {
	c, err := findCodec(stage, func() (codec.Codec[T], error) {
		stored.Fields = codec.ListFields[T]()
		return codec.NewDefault[T](isKey)
	})
	if err != nil {
		stage.AddBuildErrors(fmt.Errorf("a store cannot keep this type as JSON: %w: change the type, or pass window.Codec", err))
	}
	if c.IsJSON() {
		stored.CheckEncoding = codec.CheckFields[T]
	}
	return c
}

func readAccumulatorCodec[A any](stage *operator.Stage) (codec.Codec[A], error) {
	return findCodec(stage, codec.NewForCache[A])
}

// readLastValueCodec encodes the event time after the value.
func readLastValueCodec[T any](stage *operator.Stage) (codec.Codec[lastValue[T]], error) {
	const timeSize = 8
	valueCodec, err := readAccumulatorCodec[T](stage)
	return codec.Codec[lastValue[T]]{
		Encode: func(last lastValue[T]) ([]byte, error) {
			data, err := valueCodec.Encode(last.value)
			return binary.BigEndian.AppendUint64(data[:len(data):len(data)], uint64(last.eventTime)), err
		},
		Decode: func(data []byte) (lastValue[T], error) {
			size := len(data) - timeSize
			if size < 0 {
				return lastValue[T]{}, errors.New("the data has no event time")
			}
			value, err := valueCodec.Decode(data[:size:size])
			return lastValue[T]{value, int64(binary.BigEndian.Uint64(data[size:])), true}, err
		},
	}, err
}
