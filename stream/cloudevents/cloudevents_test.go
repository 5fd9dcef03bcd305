package cloudevents_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/cloudevents"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

const orderJSON = `{"id":"o-1","cents":250}`

func buildStructured(members string) string {
	return `{"specversion":"1.0","id":"e-1","source":"shop","type":"placed",` + members + `}`
}

func buildHeaders(prefix string, pairs ...string) map[string]string {
	headers := map[string]string{prefix + "specversion": "1.0", prefix + "id": "e-1", prefix + "source": "shop", prefix + "type": "placed"}
	for i := 0; i < len(pairs); i += 2 {
		headers[pairs[i]] = pairs[i+1]
	}
	return headers
}

func decodeData[D any](t *testing.T, body string, headers map[string]string) D {
	t.Helper()
	event, err := cloudevents.Decode[D](body, maps.All(headers))
	is.New(t).NoErr(err)
	return event.Data
}

func Example() {
	event, err := cloudevents.Decode[order](`{"id":"o-1","cents":250}`, maps.All(map[string]string{
		"ce_specversion": "1.0", "ce_id": "e-1", "ce_source": "shop", "ce_type": "placed",
	}))
	fmt.Println(event.ID, event.Type, event.Data, err)
	// Output: e-1 placed {o-1 250} <nil>
}

func TestEveryModeGivesTheSameEvent(t *testing.T) {
	const timeText = "2026-03-04T05:06:07Z"
	const attributes = `"time":"` + timeText + `","datacontenttype":"application/json","subject":null,"priority":3,`
	type message struct {
		body    string
		headers map[string]string
	}
	structured := buildStructured(attributes + `"data":` + orderJSON)
	messages := []message{
		{structured, nil},
		{"\uFEFF" + structured + "\r\n", map[string]string{"content-type": "application/cloudevents+json"}},
		{structured, buildHeaders("ce_")},
		{strings.Replace(structured, "specversion", "specVersion", 1), nil},
		{buildStructured(attributes + fmt.Sprintf(`"data":%q`, orderJSON)), nil},
		{buildStructured(attributes + `"data_base64":"eyJpZCI6Im8tMSIsImNlbnRzIjoyNTB9"`), nil},
	}
	for _, prefix := range []string{"ce_", "Ce-", "cloudEvents:", "cloudEvents_"} {
		messages = append(messages, message{orderJSON, buildHeaders(prefix, prefix+"time", timeText, prefix+"priority", "3", "Content-Type", "application/json", "other", "x")})
	}
	is := is.New(t)
	for _, m := range messages {
		event, err := cloudevents.Decode[order](m.body, maps.All(m.headers))
		is.NoErr(err)
		is.Equal(event, cloudevents.Event[order]{
			ID: "e-1", Source: "shop", Type: "placed", DataContentType: "application/json", Time: time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC),
			Extensions: map[string]string{"priority": "3"}, Data: order{"o-1", 250},
		})
	}
}

func TestDataThatIsNotAJSONObject(t *testing.T) {
	is := is.New(t)
	is.Equal(decodeData[string](t, buildStructured(`"datacontenttype":"text/xml","data":"<a b=\"c\"/>"`), nil), `<a b="c"/>`)
	is.Equal(decodeData[string](t, buildStructured(`"data":"text"`), nil), "text")
	is.Equal(decodeData[string](t, "text", buildHeaders("ce_")), "text")
	is.Equal(decodeData[string](t, `"text"`, buildHeaders("ce_", "content-type", "application/json; charset=utf-8")), "text")
	is.Equal(decodeData[[]byte](t, buildStructured(`"data_base64":"AP8="`), nil), []byte{0, 255})
	is.Equal(decodeData[[]byte](t, "\x00\xff", buildHeaders("ce_")), []byte{0, 255})
	is.Equal(decodeData[order](t, orderJSON, buildHeaders("ce_", "contentType", "text/plain")), order{"o-1", 250})
	is.Equal(decodeData[*order](t, "", buildHeaders("ce_")), nil)
	is.Equal(decodeData[*order](t, buildStructured(`"data":null`), nil), nil)
}

func TestInvalidEventIsAPermanentErrorThatNamesTheCause(t *testing.T) {
	for body, cause := range map[string]string{
		"secret":                              "not a structured event",
		`{"id":"secret"}`:                     "has a specversion",
		`[{"id":1}]`:                          "batched mode",
		`{"specversion":"0.3","id":"secret"}`: "specversion is not 1.0",
		`{"specversion":"1.0","id":"secret","source":"s"}`:                 `"type" is missing`,
		buildStructured(`"time":"secret"`):                                 `"time" is invalid`,
		buildStructured(`"id":"secret"`):                                   "twice",
		buildStructured(`"ID":"secret"`):                                   "differ only in case",
		buildStructured(`"subject":"secret"`):                              "has no data",
		buildStructured(`"data":{"secret":1}`):                             "no member",
		buildStructured(`"data":{"cents":"secret"}`):                       `field "cents"`,
		buildStructured(`"data_base64":"secret!"`):                         "data_base64",
		buildStructured(`"datacontenttype":"text/xml","data":"<secret/>"`): "datacontenttype is not JSON",
	} {
		_, err := cloudevents.Decode[order](body, nil)
		if !stream.IsPermanent(err) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, expected a permanent error with %q and no text from the body", body, err, cause)
		}
	}
}
