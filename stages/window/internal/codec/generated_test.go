package codec

import (
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/flowtest"
)

// scaled is multiplied by 100 when it is read.
type scaled int

func (s *scaled) UnmarshalJSON(data []byte) error {
	number, err := strconv.Atoi(string(data))
	*s = scaled(100 * number)
	return err
}

func generateType(t *rapid.T, depth int) reflect.Type {
	switch rapid.IntRange(0, min(depth, 1)*4).Draw(t, "kind") {
	case 1:
		return reflect.SliceOf(generateType(t, depth-1))
	case 2:
		return reflect.PointerTo(generateType(t, depth-1))
	case 3:
		return reflect.ArrayOf(2, generateType(t, depth-1))
	case 4:
		fields := make([]reflect.StructField, rapid.IntRange(1, 3).Draw(t, "fieldCount"))
		for i := range fields {
			tag := rapid.SampledFrom([]reflect.StructTag{"", "", `json:"a"`, `json:",omitempty"`, `json:",omitzero"`, `json:"-"`}).Draw(t, "tag")
			fields[i] = reflect.StructField{Name: fmt.Sprint("Field", i), Type: generateType(t, depth-1), Tag: tag}
		}
		return reflect.StructOf(fields)
	}
	return rapid.SampledFrom([]reflect.Type{
		reflect.TypeFor[bool](), reflect.TypeFor[int8](), reflect.TypeFor[uint64](), reflect.TypeFor[float32](), reflect.TypeFor[string](),
		reflect.TypeFor[time.Duration](), reflect.TypeFor[time.Time](), reflect.TypeFor[map[int]string](), reflect.TypeFor[scaled](),
	}).Draw(t, "leaf")
}

// clearParts sets some parts of value to zero.
func clearParts(t *rapid.T, value reflect.Value) {
	switch kind := value.Kind(); {
	case !value.CanSet():
	case rapid.IntRange(0, 3).Draw(t, "isCleared") == 3:
		value.SetZero()
	case kind == reflect.Pointer:
		clearParts(t, value.Elem())
	case kind == reflect.Slice:
		clearParts(t, value.Index(0))
	case kind == reflect.Struct && value.Type() != timeType:
		for _, field := range value.Fields() {
			clearParts(t, field)
		}
	}
}

func TestAGeneratedValueIsRejectedOrSurvivesARoundTrip(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		is, valueType, checker := is.New(t), generateType(t, 3), newTypeChecker(false)
		if checker.checkType(valueType, "T") != nil {
			return
		}
		value, decoded := reflect.New(valueType), reflect.New(valueType)
		fillSample(value.Elem(), maxFieldDepth)
		clearParts(t, value.Elem())
		data, err := json.Marshal(value.Interface(), jsonOptions)
		is.NoErr(err)
		is.NoErr(json.Unmarshal(data, decoded.Interface(), jsonOptions))
		_, isLost := checker.findLoss(value.Elem(), decoded.Elem())
		is.Equal(isLost, !reflect.DeepEqual(decoded.Interface(), value.Interface()))
		is.True(!isLost || checker.dependsOnValue)
	})
}

func TestListFieldsGivesThePathOfEachJSONName(t *testing.T) {
	type order struct {
		header
		Time  time.Time
		Lines map[string][]*treeNode `json:"lines,omitempty"`
	}
	is.New(t).Equal(ListFields[order](), []string{"ID", "Time", "lines", "lines.Children"})
}

func TestACodecWhoseBytesVaryIsAccepted(t *testing.T) {
	var nonce byte
	varying := Codec[byte]{
		Encode: func(value byte) ([]byte, error) {
			nonce++
			return []byte{nonce, value}, nil
		},
		Decode: func(data []byte) (byte, error) { return data[1], nil },
	}
	_, err := varying.EncodeChecked(7, 2)
	is.New(t).NoErr(err)
}

func TestACacheKeepsUnexportedNumbers(t *testing.T) {
	type statistics struct {
		count int
		sum   float64
	}
	is := is.New(t)
	codec, err := NewForCache[statistics]()
	is.NoErr(err)
	data, err := codec.EncodeChecked(statistics{2, 0.5}, 100)
	is.NoErr(err)
	decoded, err := codec.Decode(data)
	is.NoErr(err)
	is.Equal(decoded, statistics{2, 0.5})
	_, err = codec.Decode(data[1:])
	is.True(err != nil)
}
