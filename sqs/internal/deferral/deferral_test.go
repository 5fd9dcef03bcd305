package deferral_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/internal/deferral"
)

var now = time.UnixMilli(1_800_000_000_000)

func TestVersion1FormatIsStable(t *testing.T) {
	is := is.New(t)
	for value, record := range map[string]deferral.Record{
		"1,orders,1800000060000,0000000000000,00000000-0000-0000-0000-000000000000": {Queue: "orders", DueAt: now.Add(time.Minute)},
		"1,orders,1800000060000,1799999999000,a-1,":                                 {Queue: "orders", DueAt: now.Add(time.Minute), SentAt: now.Add(-time.Second), ID: "a-1,"},
	} {
		is.Equal(record.String(), value)
		parsed, err := deferral.ParseForQueue(value, "orders", now)
		is.NoErr(err)
		is.Equal(parsed, record)
	}
}

func TestDueTimeIsRoundedUp(t *testing.T) {
	is.New(t).Equal(deferral.Record{Queue: "q", DueAt: now.Add(time.Nanosecond), SentAt: now, ID: "id"}.String(), "1,q,1800000000001,1800000000000,id")
}

func TestParseNamesTheInvalidField(t *testing.T) {
	for value, expected := range map[string]string{
		"":                                    "version",
		"2,q,1,,":                             "version",
		"1,q,1":                               "3 fields",
		"1,other,1,1,id":                      "another queue",
		"1,q,,,":                              "due time",
		"1,q,-1,,":                            "due time",
		"1,q,1900000000000,,":                 "due time",
		"1,q,99999999999999999999,,":          "due time",
		"1,q,1,1900000000000,id":              "send time",
		"1,q,1,1,a\nb":                        "message ID",
		"1,q,1,1," + strings.Repeat("a", 101): "message ID",
	} {
		if _, err := deferral.ParseForQueue(value, "q", now); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q) returned %v, expected an error about the %s", value, err, expected)
		}
	}
}

func TestDelaysEndWithinASecondOfTheDueTime(t *testing.T) {
	is, random := is.New(t), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		retention := time.Duration(60+random.IntN(3600)) * time.Second
		dueAt := now.Add(time.Duration(random.Int64N(int64(6 * time.Hour))))
		visibleAt := now
		for isEarly := true; isEarly; {
			var delay time.Duration
			delay, isEarly = deferral.ComputeDelay(visibleAt, dueAt, retention)
			is.True(delay >= time.Second && delay <= min(deferral.MaxDelay, retention/2) && delay%time.Second == 0)
			visibleAt = visibleAt.Add(delay)
			is.Equal(visibleAt.Before(dueAt), isEarly)
		}
		is.True(visibleAt.Sub(dueAt) < time.Second)
	}
}
