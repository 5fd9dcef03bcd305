// Package eventtime is the arithmetic of windows: which windows a timestamp belongs to, how sessions merge, and when
// windows close. Both modes use it. Times and durations are nanoseconds, and times count from the Unix epoch.
package eventtime

import (
	"fmt"
	"time"
)

// Span is the half-open interval [Start, End). The zero value is empty.
type Span struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// IsEmpty reports whether the span contains no time.
func (s Span) IsEmpty() bool { return s.Start >= s.End }

// Contains reports whether s covers all of other, which must not be empty.
func (s Span) Contains(other Span) bool { return s.Start <= other.Start && other.End <= s.End }

// Overlaps reports whether the spans have a time in common.
func (s Span) Overlaps(other Span) bool { return max(s.Start, other.Start) < min(s.End, other.End) }

// Extend returns the smallest span that covers s and other, which must not be empty.
func (s Span) Extend(other Span) Span {
	if s.IsEmpty() {
		return other
	}
	return Span{min(s.Start, other.Start), max(s.End, other.End)}
}

// AlignDown returns the greatest multiple of size that does not exceed eventTime.
func AlignDown(eventTime, size int64) int64 {
	offset := eventTime % size
	if offset < 0 {
		offset += size
	}
	return eventTime - offset
}

// Shift returns the span moved by offset.
func (s Span) Shift(offset int64) Span { return Span{s.Start + offset, s.End + offset} }

// Kind is a way to assign inputs to windows.
type Kind string

// The kinds. Their values are stored.
const (
	// Fixed windows are Size long, and start at every multiple of Slide.
	Fixed Kind = "fixed"
	// Session gives each input a window of Size from its own time, and merges the windows that overlap.
	Session Kind = "session"
	// Join gives each input a window of its own, which ends when no partner within Size can follow.
	Join Kind = "join"
	// Calendar windows are consecutive days, weeks or months in a time zone.
	Calendar Kind = "calendar"
)

// Spec describes the windows of a stage.
type Spec struct {
	Kind  Kind  `json:"kind"`
	Size  int64 `json:"size_ns"`
	Slide int64 `json:"slide_ns"`

	Unit     Unit           `json:"unit,omitzero"`
	FirstDay time.Weekday   `json:"first_day,omitzero"`
	Zone     string         `json:"zone,omitzero"` // identifies Location
	Location *time.Location `json:"-"`
}

// Assign returns the earliest window of an input at eventTime, and the number of its windows. Each further window
// is the previous one shifted by Slide.
func (s *Spec) Assign(eventTime int64) (first Span, windowCount int) {
	switch s.Kind {
	case Session:
		return Span{eventTime, eventTime + s.Size}, 1
	case Join:
		return Span{eventTime, eventTime + s.Size + 1}, 1
	case Calendar:
		return s.assignCalendar(eventTime), 1
	}
	offset := eventTime - AlignDown(eventTime, s.Slide)
	var earlierCount int64
	if s.Size != s.Slide {
		earlierCount = (s.Size - offset - 1) / s.Slide
	}
	start := eventTime - offset - earlierCount*s.Slide
	return Span{start, start + s.Size}, int(earlierCount) + 1
}

// GetMaxOverlap returns the largest number of windows that [Spec.Assign] gives one input.
func (s *Spec) GetMaxOverlap() int {
	if s.Kind != Fixed {
		return 1
	}
	return int((s.Size + s.Slide - 1) / s.Slide)
}

// GetPaneSize returns the length of the longest intervals that every fixed window consists of.
func (s *Spec) GetPaneSize() int64 {
	size, remainder := s.Size, s.Slide
	for remainder != 0 {
		size, remainder = remainder, size%remainder
	}
	return size
}

// GetPartnerSpan returns the event times that are at most Size away from eventTime.
func (s *Spec) GetPartnerSpan(eventTime int64) Span {
	return Span{eventTime - s.Size, eventTime + s.Size + 1}
}

// MayLackMembers reports whether an input with the assigned window may belong with inputs that are no longer in
// the state. removed covers every window that has left the state.
func (s *Spec) MayLackMembers(assigned, removed Span) bool {
	if s.Kind == Fixed || s.Kind == Calendar {
		return removed.Contains(assigned)
	}
	return removed.Overlaps(assigned)
}

// String describes the spec for errors and snapshots.
func (s *Spec) String() string {
	size := time.Duration(s.Size)
	switch {
	case s.Kind == Session:
		return fmt.Sprintf("sessions with a gap of %v", size)
	case s.Kind == Join:
		return fmt.Sprintf("a join within %v", size)
	case s.Unit == Week:
		return fmt.Sprintf("weeks from %v in %s", s.FirstDay, s.Zone)
	case s.Kind == Calendar:
		return fmt.Sprintf("%ss in %s", s.Unit, s.Zone)
	case s.Size == s.Slide:
		return fmt.Sprintf("tumbling windows of %v", size)
	}
	return fmt.Sprintf("sliding windows of %v every %v", size, time.Duration(s.Slide))
}
