package window

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
)

const (
	// maxDuration keeps every sum of a timestamp and durations within int64 nanoseconds.
	maxDuration = 50 * 365 * 24 * time.Hour
	// maxOverlap bounds the work for one input of a sliding window.
	maxOverlap = 10_000
)

// Spec says which windows an input belongs to. Create one with [Tumbling], [Sliding], [Session], [Days], [Weeks]
// or [Months].
type Spec struct{ spec eventtime.Spec }

// Tumbling returns consecutive windows of size, which start at its multiples since the Unix epoch.
func Tumbling(size time.Duration) Spec { return Sliding(size, size) }

// Sliding returns windows of size that start at every multiple of slide since the Unix epoch. slide must not exceed
// size, and an input may be in at most 10,000 windows.
func Sliding(size, slide time.Duration) Spec {
	return Spec{eventtime.Spec{Kind: eventtime.Fixed, Size: int64(size), Slide: int64(slide)}}
}

// Session returns a window for each sequence of a key's inputs that are less than gap apart. A session starts at its
// first input, and ends gap after its last.
func Session(gap time.Duration) Spec {
	return Spec{eventtime.Spec{Kind: eventtime.Session, Size: int64(gap)}}
}

// Days returns a window for each calendar day in location. A day on which the clocks change is shorter or longer than 24 hours.
func Days(location *time.Location) Spec { return newCalendarSpec(eventtime.Day, location, time.Sunday) }

// Weeks returns a window for each calendar week in location. A week starts on firstDay.
func Weeks(location *time.Location, firstDay time.Weekday) Spec {
	return newCalendarSpec(eventtime.Week, location, firstDay)
}

// Months returns a window for each calendar month in location.
func Months(location *time.Location) Spec {
	return newCalendarSpec(eventtime.Month, location, time.Sunday)
}

func newCalendarSpec(unit eventtime.Unit, location *time.Location, firstDay time.Weekday) Spec {
	spec := eventtime.Spec{Kind: eventtime.Calendar, Unit: unit, FirstDay: firstDay, Location: location, Zone: location.String()}
	if location != nil && location != time.UTC {
		// The name of a zone without transitions, such as one from time.FixedZone, does not determine its offset.
		if start, end := time.Unix(0, 0).In(location).ZoneBounds(); start.IsZero() && end.IsZero() {
			spec.Zone += strings.TrimPrefix(time.Unix(0, 0).In(location).Format(" -07:00:00"), " +00:00:00")
		}
	}
	return Spec{spec}
}

func validateSpec(spec eventtime.Spec) error {
	size, slide := time.Duration(spec.Size), time.Duration(spec.Slide)
	switch spec.Kind {
	case "":
		return errors.New("spec is the zero value: pass window.Tumbling, window.Sliding, window.Session or a calendar spec such as window.Days")
	case eventtime.Calendar:
		if spec.FirstDay < time.Sunday || spec.FirstDay > time.Saturday {
			return fmt.Errorf("firstDay is %d: it must be from time.Sunday to time.Saturday", spec.FirstDay)
		}
		return argument.RequireNonNil("location", spec.Location != nil)
	case eventtime.Session:
		return validatePositiveDuration("gap", size)
	case eventtime.Join:
		return validateDuration("within", size)
	}
	if err := cmp.Or(validatePositiveDuration("size", size), validatePositiveDuration("slide", slide)); err != nil {
		return err
	}
	if slide > size {
		return fmt.Errorf("slide is %v and size is %v: slide must not exceed size, or some inputs would be in no window", slide, size)
	}
	if overlap := (size + slide - 1) / slide; overlap > maxOverlap {
		return fmt.Errorf("size %v and slide %v put each input in %d windows, and the limit is %d: increase slide", size, slide, overlap, maxOverlap)
	}
	return nil
}

func validateDuration(name string, value time.Duration) error {
	if value > maxDuration {
		return fmt.Errorf("%s is %v: it must be at most %v", name, value, maxDuration)
	}
	return argument.RequireNonNegative(name, value)
}

func validatePositiveDuration(name string, value time.Duration) error {
	return cmp.Or(argument.RequirePositive(name, value), validateDuration(name, value))
}
