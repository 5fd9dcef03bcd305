package eventtime

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/matryer/is"
)

func newCalendarSpec(is *is.I, unit Unit, zone string) *Spec {
	location, err := time.LoadLocation(zone)
	is.NoErr(err)
	return &Spec{Kind: Calendar, Unit: unit, FirstDay: time.Monday, Location: location}
}

func TestCalendarWindowsFollowTheClocksOfTheirZone(t *testing.T) {
	for _, test := range []struct {
		unit                           Unit
		zone, eventTime, expectedStart string
		expectedHours                  int
	}{
		{Day, "Europe/Berlin", "2024-03-31T12:00:00+02:00", "2024-03-31T00:00:00+01:00", 23},
		{Day, "Europe/Berlin", "2024-10-27T23:59:59+01:00", "2024-10-27T00:00:00+02:00", 25},
		{Day, "America/Sao_Paulo", "2018-11-04T01:00:00-02:00", "2018-11-04T01:00:00-02:00", 23}, // midnight is skipped
		{Day, "America/Havana", "2023-11-05T00:30:00-05:00", "2023-11-05T00:00:00-04:00", 25},    // midnight is repeated
		{Day, "America/St_Johns", "2006-10-28T23:30:00-03:30", "2006-10-29T00:00:00-02:30", 25},  // the date is set back
		{Day, "Pacific/Apia", "2011-12-29T23:00:00-10:00", "2011-12-29T00:00:00-10:00", 24},      // the next date is skipped
		{Day, "Europe/Berlin", "2040-12-31T12:00:00+01:00", "2040-12-31T00:00:00+01:00", 24},
		{Week, "America/New_York", "2024-03-10T23:00:00-04:00", "2024-03-04T00:00:00-05:00", 167},
		{Month, "Asia/Kolkata", "2024-02-29T23:59:59+05:30", "2024-02-01T00:00:00+05:30", 29 * 24},
	} {
		is := is.New(t)
		eventTime, err := time.Parse(time.RFC3339, test.eventTime)
		is.NoErr(err)
		spec := newCalendarSpec(is, test.unit, test.zone)
		span, _ := spec.Assign(eventTime.UnixNano())
		is.Equal(time.Unix(0, span.Start).In(spec.Location).Format(time.RFC3339), test.expectedStart)
		is.Equal(time.Duration(span.End-span.Start), time.Duration(test.expectedHours)*time.Hour)
	}
}

func TestCalendarWindowsCoverEveryTimeOnce(t *testing.T) {
	is := is.New(t)
	for _, zone := range []string{"UTC", "America/Sao_Paulo", "America/St_Johns", "Pacific/Apia", "Australia/Lord_Howe", "Africa/Casablanca"} {
		for _, unit := range []Unit{Day, Week, Month} {
			spec := newCalendarSpec(is, unit, zone)
			span, _ := spec.Assign(time.Date(2005, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
			for time.Unix(0, span.End).Year() < 2030 {
				last, _ := spec.Assign(span.End - 1)
				next, _ := spec.Assign(span.End)
				is.True(last == span && next.Start == span.End && !next.IsEmpty())
				span = next
			}
		}
	}
}
