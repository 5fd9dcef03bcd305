package jsonbody

import (
	jsonv1 "encoding/json"
	"errors"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"
)

type cents int64

type orderLine struct {
	SKU   string `json:"sku"`
	Price cents  `json:"price"`
}

type order struct {
	ID       int               `json:"id"`
	Count    *uint8            `json:"count"`
	Quoted   int64             `json:"quoted,string"`
	Share    float64           `json:"share"`
	Amount   jsonv1.Number     `json:"amount"`
	Note     string            `json:"note"`
	Paid     bool              `json:"paid"`
	When     time.Time         `json:"when"`
	Lines    []orderLine       `json:"lines"`
	Totals   map[string]int    `json:"totals"`
	Labels   map[int]string    `json:"labels"`
	Blob     []byte            `json:"blob"`
	Address  netip.Addr        `json:"address"`
	Raw      jsonv1.RawMessage `json:"raw"`
	Metadata any               `json:"metadata"`
}

// assertDecodesLike checks that Decode gives for body what encoding/json gives for canonicalBody.
func assertDecodesLike[T any](t *testing.T, body, canonicalBody string) {
	t.Helper()
	var expected T
	is.New(t).NoErr(jsonv1.Unmarshal([]byte(canonicalBody), &expected))
	if actual, err := Decode[T](body); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s: got %+v and error %v, expected %+v", body, actual, err, expected)
	}
}

// assertRejected checks that the error contains every fragment, and neither "secret" nor "12345".
func assertRejected[T any](t *testing.T, body string, fragments ...string) {
	t.Helper()
	value, err := Decode[T](body)
	if err == nil {
		t.Errorf("%.200s: got %+v, expected an error", body, value)
		return
	}
	if !reflect.ValueOf(&value).Elem().IsZero() {
		t.Errorf("%.200s: got %+v with the error, expected the zero value", body, value)
	}
	for _, fragment := range fragments {
		if !strings.Contains(err.Error(), fragment) {
			t.Errorf("%.200s: error %q does not contain %q", body, err, fragment)
		}
	}
	if strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "12345") {
		t.Errorf("%.200s: error %q contains text from the body", body, err)
	}
}

func TestNotationsOfOtherLanguagesDecodeLikeCanonicalJSON(t *testing.T) {
	for body, canonicalBody := range map[string]string{
		// Jackson
		`{"id":1.0E7,"lines":[{"price":2.5E+2}],"note":null}`: `{"id":10000000,"lines":[{"price":250}]}`,
		`{"id":"9007199254740993","quoted":7}`:                `{"id":9007199254740993,"quoted":"7"}`,
		// Python
		`{"id": 10000000.0, "count": -0.0, "share": "0.25"}`: `{"id":10000000,"count":0,"share":0.25}`,
		`{"id": 1e+15, "note": "\u00e9\ud83d\ude00"}`:        `{"id":1000000000000000,"note":"é😀"}`,
		// .NET
		"\uFEFF{\r\n  \"Id\": 100.00,\r\n  \"NOTE\": \"a\\u002Bb\"\r\n}": `{"id":100,"note":"a+b"}`,
		// JavaScript, after it has cut a string inside a surrogate pair
		`{"note":"a\ud83d"}`: `{"note":"a\ufffd"}`,
		// PHP
		`{"id":"250","count":"3","totals":[],"lines":[[]],"note":"a\/b"}`: `{"id":250,"count":3,"totals":{},"lines":[{}],"note":"a/b"}`,
		// Ruby: a BigDecimal, and a hash with both a symbol and a string key
		`{"id":"0.25e3","amount":"0.1999e2","totals":{"a":"1"}}`: `{"id":250,"amount":0.1999e2,"totals":{"a":1}}`,
		`{"id":1,"id":1,"lines":[{"sku":"a"}],"ID": 1}`:          `{"id":1,"lines":[{"sku":"a"}]}`,
		// A conversion of one value leaves the others as they are.
		`{"id":1.0,"note":"1.0","raw":1.0,"metadata":"1","labels":{"1":"2"},"quoted":"5"}`: `{"id":1,"note":"1.0","raw":1.0,"metadata":"1","labels":{"1":"2"},"quoted":"5"}`,
		`{"id":1,"ignored":1,"ignored":2,"raw":{"a":1,"a":2}}`:                             `{"id":1,"raw":{"a":1,"a":2}}`,
	} {
		assertDecodesLike[order](t, body, canonicalBody)
	}
}

func TestTimeWithZoneDecodesToTheSameInstant(t *testing.T) {
	second := time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)
	millisecond := second.Add(306 * time.Millisecond)
	for text, expected := range map[string]time.Time{
		"2026-03-04T05:06:07.306Z":                    millisecond, // JavaScript
		"2026-03-04T05:06:07.306+0000":                millisecond, // Jackson, java.util.Date
		"2026-03-04T06:06:07.306+01:00[Europe/Paris]": millisecond, // Java and JavaScript, ZonedDateTime
		"2026-03-04T05:06Z":                           second.Truncate(time.Minute),
		"2026-03-04 05:06:07.306000+00:00":            millisecond, // Python, str(datetime)
		"2026-03-04 05:06:07+00:00":                   second,
		"2026-03-04T10:36:07.3060000+05:30":           millisecond, // .NET
		`\/Date(1772600767306+0100)\/`:                millisecond,
		"2026-03-04 00:06:07 -0500":                   second, // Ruby
		"2026-03-04 05:06:07 UTC":                     second,
		"2026-03-04 07:06:07.306+02":                  millisecond, // PostgreSQL
		"2026-03-04 06:06:07 +0100 CET":               second,      // Go, Time.String
		"20260304T050607Z":                            second,
		"Wed, 04 Mar 2026 05:06:07 GMT":               second, // JavaScript, toUTCString
		"Wed, 04 Mar 2026 06:06:07 +0100":             second, // PHP, DATE_RFC2822
	} {
		actual, err := Decode[map[string][]*time.Time](`{"a":["` + text + `"]}`)
		if err != nil || !actual["a"][0].Equal(expected) {
			t.Errorf("%s: got %v and error %v", text, actual, err)
		}
	}
}

func TestErrorNamesFieldAndCauseWithoutBodyText(t *testing.T) {
	for body, fragments := range map[string][]string{
		`{"id": 12345.5}`:                           {`"id"`, "fractional part"},
		`{"id": 1.00000000000000000001}`:            {`"id"`, "fractional part"},
		`{"id": 1e-999999999}`:                      {`"id"`, "fractional part"},
		`{"id": 1e999999999}`:                       {`"id"`, "out of range"},
		`{"id": 9007199254740993.0}`:                {`"id"`, "may have rounded"},
		`{"count": 12345}`:                          {`"count"`, "uint8", "out of range"},
		`{"count": "-1"}`:                           {`"count"`, "out of range"},
		`{"id": "secret"}`:                          {`"id"`, "not a number"},
		`{"id": "010"}`:                             {`"id"`, "not a number"},
		`{"id": "12345,5"}`:                         {`"id"`, "not a number"},
		`{"id": ""}`:                                {`"id"`, "not a number"},
		`{"quoted": "secret"}`:                      {`"quoted"`},
		`{"amount": "secret"}`:                      {`"amount"`, "not a number"},
		`{"share": NaN}`:                            {`"share"`, "NaN and Infinity"},
		`{"share": -Infinity}`:                      {`"share"`, "NaN and Infinity"},
		`{"share": "NaN"}`:                          {`"share"`, "NaN and Infinity"},
		`{"share": 1e999}`:                          {`"share"`, "out of range"},
		`{"note": 12345}`:                           {`"note"`, "JSON number"},
		`{"paid": "secret"}`:                        {`"paid"`, "JSON string"},
		`{"blob": "secret!"}`:                       {`"blob"`, "base64"},
		`{"address": "secret"}`:                     {`"address"`, "custom unmarshaler"},
		`{"labels": {"secret": "a"}}`:               {`"labels.*"`},
		`{"totals": {"secret": true}}`:              {`"totals.*"`, "JSON bool"},
		`{"totals": [12345]}`:                       {`"totals"`, "JSON array"},
		`{"lines": [{}, {"PRICE": 0.5}]}`:           {`"lines[1].price"`, "fractional part"},
		`{"when": "2026-03-04 05:06:07"}`:           {`"when"`, "no zone"},
		`{"when": "2026-03-04T05:06:07.12345"}`:     {`"when"`, "no zone"},
		`{"when": "2026-03-04"}`:                    {`"when"`, "no zone"},
		`{"when": 1712345678.306}`:                  {`"when"`, "unit is unknown"},
		`{"when": "1712345678"}`:                    {`"when"`, "unit is unknown"},
		`{"when": [2026,3,4,5,6,7]}`:                {`"when"`, "RFC 3339"},
		`{"when": "2026-03-04 05:06:07 CST"}`:       {`"when"`, "RFC 3339"},
		`{"when": "2026-02-30 05:06:07Z"}`:          {`"when"`, "RFC 3339"},
		`{"when": "Wed, 04 Mar 2026 05:06:07 EST"}`: {`"when"`, "RFC 3339"},
		`{"id": 1, "id": 12345}`:                    {`"id"`, "twice"},
		`{"id": 1, "ID": 12345}`:                    {`"id"`, "twice"},
		`{"metadata": {"secret": 1, "secret": 2}}`:  {`"metadata.*"`, "twice"},
		`{"id": 1, "note": "secret`:                 {`"note"`, "incomplete"},
		`{"id": 1} {"id": 12345}`:                   {"more text follows"},
		`{'id': 'secret'}`:                          {"syntax at byte 1"},
		`secret`:                                    {"syntax at byte 0"},
		`"{\"id\": 12345}"`:                         {"encoded the value twice"},
		`["secret"]`:                                {"JSON array"},
		" null ":                                    {"null"},
		" ":                                         {"empty"},
	} {
		assertRejected[order](t, body, fragments...)
	}
}

func TestNestingIsLimited(t *testing.T) {
	buildBody := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	_, err := Decode[any](buildBody(maxNestingDepth))
	is.New(t).NoErr(err)
	assertRejected[any](t, buildBody(maxNestingDepth+1), "nesting limit of 10000")
}

func TestUntypedNumberKeepsItsValue(t *testing.T) {
	for literal, expected := range map[string]any{
		"7": 7.0, "0.1": 0.1, "1.0E7": 1e7, "1e-300": 1e-300, "9007199254740992": float64(1 << 53), "0.30000000000000004": 0.30000000000000004,
		"9007199254740993": nil, "-1152921504606846976": nil, "0.1234567890123456789": nil, "1e-400": nil, "1E400": nil,
	} {
		if expected == nil {
			expected = jsonv1.Number(literal)
		}
		is := is.New(t)
		object, err := Decode[map[string]any](`{"a":[` + literal + `]}`)
		is.NoErr(err)
		is.Equal(object["a"], []any{expected})
		type namedInterface interface{}
		record, err := Decode[struct{ A namedInterface }](`{"a":` + literal + `}`)
		is.NoErr(err)
		is.Equal(record.A, expected)
	}
}

var errInvalidCode = errors.New("secret code")

// upperCode modifies its input, which an Unmarshaler may do with encoding/json.
type upperCode string

func (c *upperCode) UnmarshalJSON(data []byte) error {
	if len(data) != len(`"abc"`) {
		return errInvalidCode
	}
	*c = upperCode(strings.ToUpper(string(data[1:4])))
	data[1] = 'x'
	return nil
}

func TestCustomUnmarshalerCannotModifyBodyOrLeakIt(t *testing.T) {
	is := is.New(t)
	type record struct{ Code upperCode }
	assertDecodesLike[record](t, `{"code":"abc"}`, `{"code":"abc"}`) // a write to the constant would fault
	assertRejected[record](t, `{"code":12345678}`, `"Code"`, "errors.As")
	_, err := Decode[record](`{"code":1}`)
	is.True(errors.Is(err, errInvalidCode))
}

// defaultedLine decodes itself with encoding/json, through a type without methods.
type defaultedLine orderLine

func (l *defaultedLine) UnmarshalJSON(data []byte) error {
	l.SKU = "default"
	return jsonv1.Unmarshal(data, (*orderLine)(l))
}

func TestWholeFloatDecodesInsideCustomUnmarshaler(t *testing.T) {
	assertDecodesLike[[]defaultedLine](t, `[{"price":2.5E2},{"sku":"1.0","price": -1.0}]`, `[{"price":250},{"sku":"1.0","price":-1}]`)
	assertRejected[[]defaultedLine](t, `[{"price":1.0},{"price":12345.5}]`, `"[1]"`, `field "price"`)
	assertRejected[defaultedLine](t, `{"price":"secret"}`, `field "price"`)
}

func TestDeclarationsMatchAsInEncodingJSON(t *testing.T) {
	type embedded struct{ Region string }
	type regular struct {
		embedded
		UserName string
		Skipped  string `json:"-"`
		Enabled  bool   `json:",string"`
		Timeout  time.Duration
		Digest   [2]byte
	}
	body := `{"region":"r","user_name":"no","USERNAME":"u","Skipped":"no","Enabled":"true","Timeout":5,"Digest":[1,2]}`
	assertDecodesLike[regular](t, body, body)

	// json/v2 alone rejects each of these fields.
	type irregular struct {
		Key, KEY string
		Counts   []int `json:",string"` //nolint:staticcheck // the invalid option is under test
		Empty    struct{ _ int }
	}
	body = `{"key":"a","Counts":[1],"Empty":{}}`
	assertDecodesLike[irregular](t, body, body)
	assertDecodesLike[irregular](t, `{"Counts":[1.0]}`, `{"Counts":[1]}`)
	assertRejected[irregular](t, `{"Counts":[12345.5]}`, `"Counts[0]"`, "fractional part")
	assertRejected[irregular](t, `{"Key":12345}`, `"Key"`, "JSON number")
}

func FuzzIntegerDecodesToExactlyItsValue(f *testing.F) {
	for _, seed := range []string{"100.0", "-1.25E2", "1e3", "0.5", "9007199254740993.0", "1e-400", `"25e1"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		actual, err := Decode[int64](body)
		if err != nil {
			return
		}
		if expected, ok := new(big.Rat).SetString(strings.Trim(body, whitespace+`"`)); ok && expected.Cmp(big.NewRat(actual, 1)) != 0 {
			t.Errorf("%s gave %d", body, actual)
		}
	})
}

func FuzzDecodeAgreesWithEncodingJSON(f *testing.F) {
	f.Add(`{"id":1,"count":2,"quoted":"3","when":"2026-03-04T05:06:07Z","lines":[{"sku":"a"}],"labels":{"1":"a"},"raw":[1],"metadata":{"a":1.5}}`)
	f.Add(`{"ID":1.0,"id":1.0,"totals":[],"blob":"AA==","address":"::1","amount":"1","when":"2026-03-04 05:06:07+00"}`)
	f.Fuzz(func(t *testing.T, body string) {
		actual, err := Decode[order](body)
		var expected order
		if err != nil || jsonv1.Unmarshal([]byte(body), &expected) != nil {
			return
		}
		if mayHaveInexactNumber(body) {
			actual.Metadata, expected.Metadata = nil, nil
		}
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %+v, expected %+v", body, actual, expected)
		}
	})
}
