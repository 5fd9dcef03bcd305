package sqs

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestAttributesOfEveryTypeAreForwardedUnchanged(t *testing.T) {
	is := is.New(t)
	server := sqstest.New()
	queue := server.CreateQueue("q", sqstest.QueueConfig{})
	p, err := NewProducer(server.Client(), "q")
	is.NoErr(err)
	for i, original := range []map[string]types.MessageAttributeValue{nil, {
		"raw":   {DataType: new("Binary"), BinaryValue: []byte{0, 0xff, 0xfe}},
		"proto": {DataType: new("Binary.Protobuf"), BinaryValue: []byte{8, 0x96, 1}},
		"json":  {DataType: new("String.Json"), StringValue: new(`{"é":1}`)},
		"big":   {DataType: new("Number"), StringValue: new(strings.Repeat("12", 19))},
	}} {
		attributes := map[string]Attribute{}
		for name, value := range original {
			attributes[name] = Attribute{*value.DataType, aws.ToString(value.StringValue) + string(value.BinaryValue)}
		}
		_, err := p.Send(t.Context(), Message{Body: "m", Attributes: attributes}.Forward())
		is.NoErr(err)
		is.Equal(queue.Messages()[i].Attributes, original)
	}
	is.NoErr(p.Close(t.Context()))
}

func TestNumbersAreSentWithoutALabelAndReadWithAnyLabel(t *testing.T) {
	is := is.New(t)
	for expected, a := range map[string]Attribute{
		"-7":                   NumberAttribute(int8(-7)),
		"18446744073709551615": NumberAttribute(uint64(math.MaxUint64)),
		"0.1":                  NumberAttribute(float32(0.1)),
		"1000000000":           NumberAttribute(time.Second),
	} {
		is.Equal(a, Attribute{"Number", expected})
	}
	n, err := Attribute{"Number.java.lang.Integer", "42"}.Int()
	is.NoErr(err)
	is.Equal(n, int64(42))
	f, err := Attribute{"Number.double", "1.5E3"}.Float()
	is.NoErr(err)
	is.Equal(f, 1500.0)
	b, err := StringAttribute("true").Bool()
	is.NoErr(err)
	is.True(b)
	is.Equal(BinaryAttribute([]byte{0, 0xff}).Bytes(), []byte{0, 0xff})
}

func TestGetterErrorNamesTheCause(t *testing.T) {
	is := is.New(t)
	_, err := Attribute{}.Int()
	is.True(strings.Contains(err.Error(), "missing"))
	_, err = StringAttribute("1").Float()
	is.True(strings.Contains(err.Error(), `"String", not Number`))
	_, err = Attribute{"Number", strings.Repeat("9", 38)}.Int()
	is.True(errors.Is(err, strconv.ErrRange) && !strings.Contains(err.Error(), "99"))
}
