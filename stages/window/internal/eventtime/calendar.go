package eventtime

import "time"

// Unit is the length of a calendar window.
type Unit string

// The units. Their values are stored.
const (
	Day   Unit = "day"
	Week  Unit = "week"
	Month Unit = "month"
)

// assignCalendar returns the day, week or month that contains eventTime.
func (s *Spec) assignCalendar(eventTime int64) Span {
	year, month, day := time.Unix(0, eventTime).In(s.Location).Date()
	date, monthCount, dayCount := time.Date(year, month, day, 0, 0, 0, 0, time.UTC), 0, 1
	switch s.Unit {
	case Week:
		date, dayCount = date.AddDate(0, 0, -int(date.Weekday()-s.FirstDay+7)%7), 7
	case Month:
		date, monthCount, dayCount = date.AddDate(0, 0, 1-day), 1, 0
	}
	// Where clocks are set back across midnight, a date recurs after the next one has begun.
	span := Span{End: findStartOfDate(date, s.Location)}
	for span.End <= eventTime {
		date = date.AddDate(0, monthCount, dayCount)
		span = Span{span.End, findStartOfDate(date, s.Location)}
	}
	return span
}

// findStartOfDate returns the first instant at which location has reached date, which is a midnight in UTC. time.Date does
// not specify its result for a midnight that is skipped or repeated.
func findStartOfDate(date time.Time, location *time.Location) int64 {
	for from := date.Add(-24 * time.Hour).In(location); ; {
		_, offset := from.Zone()
		_, zoneEnd := from.ZoneBounds()
		start := max(date.UnixNano()-int64(offset)*int64(time.Second), from.UnixNano())
		if zoneEnd.IsZero() || start < zoneEnd.UnixNano() {
			return start
		}
		// ZoneBounds can repeat an end where a zone's rule is extended across a leap year.
		from = time.Unix(max(zoneEnd.Unix(), from.Unix()+1), 0).In(location)
	}
}
