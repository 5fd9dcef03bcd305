package kafka_test

import (
	"testing"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
)

type payment struct {
	ID    string
	Cents int
}

func TestJSONSkipsConfluentsFraming(t *testing.T) {
	is := is.New(t)
	value, err := kafka.JSON[payment](t.Context(), &kgo.Record{Value: []byte("\x00\x00\x00\x00\x07" + `{"id":"p-1","cents":250}`)})
	is.NoErr(err)
	is.Equal(value, payment{"p-1", 250})
}

func TestDecodeCloudEventReadsTheHeaders(t *testing.T) {
	is := is.New(t)
	record := &kgo.Record{Value: []byte(`{"id":"p-1","cents":250}`)}
	for name, value := range map[string]string{"ce_specversion": "1.0", "ce_id": "e-1", "ce_source": "shop", "ce_type": "paid"} {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	event, err := kafka.DecodeCloudEvent[payment](t.Context(), record)
	is.NoErr(err)
	is.Equal(event.ID, "e-1")
	is.Equal(event.Data, payment{"p-1", 250})
}
