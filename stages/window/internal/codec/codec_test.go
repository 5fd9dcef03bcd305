package codec

import (
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"
)

type (
	header   struct{ ID string }
	userID   string
	treeNode struct{ Children []*treeNode }
	Cyclic   struct{ *Cyclic }
	oneWay   int
)

func (oneWay) MarshalText() ([]byte, error) { return []byte("x"), nil }

func checkRoundTrip[T any](t *testing.T, value T) {
	t.Helper()
	is := is.New(t)
	codec, err := NewDefault[T](false)
	is.NoErr(err)
	data, err := codec.Encode(value)
	is.NoErr(err)
	decoded, err := codec.Decode(data)
	is.NoErr(err)
	is.True(reflect.DeepEqual(decoded, value))
}

func TestAcceptedTypesSurviveARoundTrip(t *testing.T) {
	type record struct {
		header
		Time     time.Time
		Duration time.Duration
		Address  netip.Addr
		Amount   *big.Int
		Note     *string `json:"note,omitempty"`
		Nil      []int
		Empty    map[int]string
		Large    uint64
	}
	checkRoundTrip(t, record{
		header{"a\x00"}, time.Unix(5, 6).UTC(), time.Minute, netip.IPv6Loopback(), big.NewInt(7), new(""), nil, map[int]string{}, 1<<64 - 1,
	})
	checkRoundTrip(t, userID("\xff\x00"))
	checkRoundTrip(t, treeNode{[]*treeNode{{}}})
}

func TestInvalidUTF8InJSONIsAnErrorAndNotReplaced(t *testing.T) {
	codec, _ := NewDefault[header](false)
	_, err := codec.Encode(header{"\xff"})
	is.New(t).True(err != nil)
}

func getCheckError[T any](isKey bool) error {
	_, err := NewDefault[T](isKey)
	return err
}

func TestTypesThatJSONWouldChangeAreRejected(t *testing.T) {
	type unexported struct{ ID, secret string }
	type omitted struct {
		Token string `json:"-"`
	}
	type hiding struct {
		header
		ID string
	}
	type promoted struct {
		time.Time
		Name string
	}
	for expected, err := range map[string]error{
		"[].secret is not exported": getCheckError[[]unexported](false),
		"omitted.Token has the tag": getCheckError[*omitted](false),
		"[] is an interface":        getCheckError[map[string]any](false),
		"header.ID and":             getCheckError[hiding](false),
		"embeds time.Time":          getCheckError[promoted](false),
		"none to unmarshal":         getCheckError[oneWay](false),
		"cannot encode":             getCheckError[struct{ Done chan int }](false),
		"Cyclic.Cyclic.Cyclic have": getCheckError[Cyclic](false),
		"pointer, whose address":    getCheckError[struct{ ID *int }](true),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected one that contains %q", err, expected)
		}
	}
	_ = unexported{secret: ""}
}

// money has an IsZero method that ignores a field.
type money struct {
	Cents    int
	Currency string
}

func (m money) IsZero() bool { return m.Cents == 0 }

// Options is embedded by pointer.
type Options struct {
	Limit int `json:",omitempty"`
}

func getEncodeError[T any](value T) error {
	codec, err := NewDefault[T](false)
	if err == nil {
		_, err = codec.EncodeChecked(value, 1000)
	}
	return err
}

func TestAValueThatJSONWouldOmitIsRejected(t *testing.T) {
	type order struct {
		*Options
		PaidAt    *time.Time `json:",omitzero"`
		CreatedAt time.Time  `json:",omitzero"`
		Total     money      `json:",omitzero"`
		Tags      *[]string
		Notes     []string `json:",omitempty"`
	}
	for expected, err := range map[string]error{
		"order.PaidAt or":         getEncodeError(order{PaidAt: new(time.Time)}),
		"order.Total.Currency or": getEncodeError(order{Total: money{0, "EUR"}}),
		"order[].Tags or":         getEncodeError(map[string]order{"a": {Tags: new([]string)}}),
		"order.Options or":        getEncodeError(&order{Options: &Options{}}),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected one that contains %q", err, expected)
		}
	}
	is.New(t).NoErr(getEncodeError(order{PaidAt: new(time.Now()), CreatedAt: time.Time{}.Local(), Tags: &[]string{}, Notes: []string{}}))
}

func TestATimeKeepsItsInstantIfItsZoneOffsetHasSeconds(t *testing.T) {
	is, instant := is.New(t), time.Unix(5, 0).In(time.FixedZone("LMT", 1172))
	codec, _ := NewDefault[time.Time](false)
	data, err := codec.EncodeChecked(instant, 100)
	is.NoErr(err)
	decoded, err := codec.Decode(data)
	is.NoErr(err)
	is.True(decoded.Equal(instant))
}
