// Package windowtest is what the tests of windows share: a reference that computes windows and joins from a whole input in
// the simplest way and shares no code with the implementation, a sink that upserts, and a store that fails.
package windowtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Event is an input.
type Event struct {
	ID      string    `json:"id"`
	Key     string    `json:"key"`
	Time    time.Time `json:"time"`
	IsRight bool      `json:"is_right"` // its side in a join
}

// GetID returns e.ID.
func (e Event) GetID() string { return e.ID }

// GetKey returns e.Key.
func (e Event) GetKey() string { return e.Key }

// GetTime returns e.Time.
func (e Event) GetTime() time.Time { return e.Time }

// GenerateEvents returns events in random order, within period before end. Their times are whole seconds, so that
// many are equal or lie exactly on a boundary.
func GenerateEvents(random *rand.Rand, eventCount, keyCount int, end time.Time, period time.Duration) []Event {
	events := make([]Event, eventCount)
	for i := range events {
		events[i] = Event{
			ID:      fmt.Sprint("e", i),
			Key:     fmt.Sprint("k", random.IntN(keyCount)),
			Time:    end.Add(-time.Duration(random.Int64N(int64(period)))).Truncate(time.Second).UTC(),
			IsRight: random.IntN(2) == 1,
		}
	}
	return events
}

// Rows maps the identity of each result to its value.
type Rows map[string]string

// FormatWindow returns the identity of a window.
func FormatWindow(key string, start, end time.Time) string {
	return fmt.Sprintf("%s [%d, %d)", key, start.Unix(), end.Unix())
}

// FormatMembers returns the value of a window.
func FormatMembers(members []Event) string {
	ids := make([]string, len(members))
	for i, member := range members {
		ids[i] = member.ID
	}
	slices.Sort(ids)
	return strings.Join(ids, ",")
}

// FormatPair returns the identity of a join's result, whose value is its key. A missing side is nil.
func FormatPair(left, right *Event) string {
	var ids [2]string
	for i, event := range []*Event{left, right} {
		if event != nil {
			ids[i] = event.ID
		}
	}
	return ids[0] + "+" + ids[1]
}

// GroupFixed returns the members of each window of size that starts at a multiple of slide. slide must divide a day.
func GroupFixed(events []Event, size, slide time.Duration) map[string][]Event {
	windows := map[string][]Event{}
	for _, event := range events {
		for start := event.Time.Truncate(slide); start.Add(size).After(event.Time); start = start.Add(-slide) {
			id := FormatWindow(event.Key, start, start.Add(size))
			windows[id] = append(windows[id], event)
		}
	}
	return windows
}

// GroupSessions returns the members of each session, in order of time.
func GroupSessions(events []Event, gap time.Duration) map[string][]Event {
	windows := map[string][]Event{}
	for key, ofKey := range groupByKey(events) {
		slices.SortStableFunc(ofKey, func(a, b Event) int { return a.Time.Compare(b.Time) })
		first := 0
		for i, event := range ofKey {
			if i == len(ofKey)-1 || ofKey[i+1].Time.Sub(event.Time) >= gap {
				windows[FormatWindow(key, ofKey[first].Time, event.Time.Add(gap))] = ofKey[first : i+1]
				first = i + 1
			}
		}
	}
	return windows
}

// FormatWindows returns a row for each window, with the value that format gives its members.
func FormatWindows(windows map[string][]Event, format func([]Event) string) Rows {
	rows := Rows{}
	for id, members := range windows {
		rows[id] = format(members)
	}
	return rows
}

// ComputeJoin returns a row for each pair, and for each event that has no partner.
func ComputeJoin(events []Event, within time.Duration) Rows {
	rows := Rows{}
	for key, ofKey := range groupByKey(events) {
		for _, event := range ofKey {
			isMatched := false
			for _, other := range ofKey {
				if other.IsRight != event.IsRight && other.Time.Sub(event.Time).Abs() <= within {
					if isMatched = true; other.IsRight {
						rows[FormatPair(&event, &other)] = key
					}
				}
			}
			if !isMatched && event.IsRight {
				rows[FormatPair(nil, &event)] = key
			} else if !isMatched {
				rows[FormatPair(&event, nil)] = key
			}
		}
	}
	return rows
}

func groupByKey(events []Event) map[string][]Event {
	groups := map[string][]Event{}
	for _, event := range events {
		groups[event.Key] = append(groups[event.Key], event)
	}
	return groups
}

// Compare returns an error that describes the first difference from expected, or nil.
func (r Rows) Compare(expected Rows) error {
	union := maps.Clone(expected)
	maps.Copy(union, r)
	for _, id := range slices.Sorted(maps.Keys(union)) {
		actualValue, isActual := r[id]
		expectedValue, isExpected := expected[id]
		if actualValue != expectedValue || isActual != isExpected {
			return fmt.Errorf("row %q is %q (present: %v), expected %q (present: %v); there are %d rows, expected %d",
				id, actualValue, isActual, expectedValue, isExpected, len(r), len(expected))
		}
	}
	return nil
}
