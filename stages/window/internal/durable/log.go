package durable

import (
	"encoding/binary"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// log is a series that accompanies the members of a key. The ID of each entry starts with a stamp, which is a value of the
// stage's counter. A member has no such stamp, because it is inserted before the stage is locked.
type log byte

// The logs. Their values are stored.
const (
	// cacheLog has accumulators. Each is the fold of the members in its span that were written up to its stamp.
	cacheLog log = iota + 1
	// deltaLog has a copy of each member that was written after a claim of one of its windows. An accumulator is brought up to
	// date with the entries whose stamps are higher than its own.
	deltaLog
	// lateLog has a copy of each member of a partial sliding window, whose span also has the members of retained windows.
	lateLog
)

// selectLog returns the same span in one of the series' logs.
func (s seriesSpan) selectLog(l log) seriesSpan {
	s.series[len(s.series)-1] ^= byte(l)
	return s
}

func buildEntryID(stamp int64, suffix uint64) (id storage.Digest) {
	binary.BigEndian.PutUint64(id[:8], uint64(stamp))
	binary.BigEndian.PutUint64(id[8:], suffix)
	return id
}

func getStamp(entryID storage.Digest) int64 { return int64(binary.BigEndian.Uint64(entryID[:8])) }

// getSuffix returns what the ID of a member has in common with those of its copies.
func getSuffix(id storage.Digest) uint64 { return binary.BigEndian.Uint64(id[8:]) }

// logInput copies input to the logs that its windows require. windowFlags is the union of their flags.
func (tx *transaction) logInput(input *Input, windowFlags recordFlags) {
	appendEntry := func(l log) {
		tx.changes.InsertMembers = append(tx.changes.InsertMembers, storage.Member{
			ID:     buildEntryID(tx.incrementCounter(), getSuffix(input.id)),
			Series: seriesSpan{series: input.series}.selectLog(l).series, Time: input.eventTime, Value: input.value,
		})
	}
	// A partial sliding window replaces a purged one, whose accumulators the retained windows may still use.
	if windowFlags&(flagTracked|flagLate) != 0 {
		appendEntry(deltaLog)
	}
	if windowFlags&flagLate != 0 {
		appendEntry(lateLog)
	}
}
