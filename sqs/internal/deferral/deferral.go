// Package deferral defines the attribute with which a message waits on a standard queue for longer than SQS's maximum delay, and
// the delay of each of its copies.
package deferral

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	// AttributeName is the name of the String attribute that holds a [Record].
	AttributeName = "SluiceDeferral"
	// MaxDelay is SQS's limit on the delay of one message.
	MaxDelay = 15 * time.Minute
	// MaxWait limits the time until a message is due. Each copy can be duplicated, so duplicates multiply with the wait.
	MaxWait = 14 * 24 * time.Hour

	version   = "1"
	separator = ","
	// An original has these placeholders, which are as long as the values that SQS assigns. So its copies are no larger.
	unknownSentAt, unknownID = "0000000000000", "00000000-0000-0000-0000-000000000000"
	// maxIDLength is SQS's limit on a message ID.
	maxIDLength = 100
	// maxClockSkew is how far the clock that computed a due time may be ahead of the one that checks it against MaxWait.
	maxClockSkew = time.Hour
	// hopAlignment is the interval on the clock at which early copies become visible, so that they share requests.
	hopAlignment = 10 * time.Second
)

// Record is the content of the attribute. Version 1 is five fields with commas between them:
//
//	1,<queue name>,<due time>,<original send time>,<original message ID>
//
// Times are Unix milliseconds. The last two fields are all zeros in an original, whose ID and send time SQS has yet to assign.
type Record struct {
	Queue  string
	DueAt  time.Time
	SentAt time.Time
	ID     string
}

// String returns the attribute's value. It rounds DueAt up.
func (r Record) String() string {
	sentAt, id := unknownSentAt, cmp.Or(r.ID, unknownID)
	if !r.SentAt.IsZero() {
		sentAt = strconv.FormatInt(r.SentAt.UnixMilli(), 10)
	}
	dueAt := strconv.FormatInt(r.DueAt.Add(time.Millisecond-1).UnixMilli(), 10)
	return strings.Join([]string{version, r.Queue, dueAt, sentAt, id}, separator)
}

// ParseForQueue is [Parse] that rejects the record of another queue, which a relay or a redrive policy has copied.
func ParseForQueue(value, queue string, now time.Time) (Record, error) {
	record, err := Parse(value, now)
	if err == nil && record.Queue != queue {
		return Record{}, errors.New("it names another queue")
	}
	return record, err
}

// Parse returns the record in an attribute's value. Its error does not quote value, which any sender can set.
func Parse(value string, now time.Time) (Record, error) {
	fields := strings.SplitN(value, separator, 5)
	switch {
	case fields[0] != version:
		return Record{}, errors.New("its version is not " + version)
	case len(fields) != 5:
		return Record{}, fmt.Errorf("it has %d fields, not 5", len(fields))
	case len(fields[4]) > maxIDLength || strings.ContainsFunc(fields[4], func(r rune) bool { return r <= ' ' || r > '~' }):
		return Record{}, fmt.Errorf("its message ID is not printable ASCII of at most %d characters", maxIDLength)
	}
	record := Record{Queue: fields[1], ID: fields[4]}
	var ok bool
	if record.DueAt, ok = parseTime(fields[2], now.Add(MaxWait+maxClockSkew)); !ok {
		return Record{}, fmt.Errorf("its due time is not a number of Unix milliseconds at most %v from now", MaxWait)
	}
	if record.SentAt, ok = parseTime(fields[3], now.Add(maxClockSkew)); !ok {
		return Record{}, errors.New("its send time is not a number of Unix milliseconds in the past")
	}
	if fields[3] == unknownSentAt {
		record.SentAt = time.Time{}
	}
	if record.ID == unknownID {
		record.ID = ""
	}
	return record, nil
}

func parseTime(text string, latest time.Time) (time.Time, bool) {
	milliseconds, err := strconv.ParseUint(text, 10, 63)
	if err != nil || int64(milliseconds) > latest.UnixMilli() {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(milliseconds)), true
}

// ComputeDelay returns the delay, in whole seconds, of a message that is sent now to a queue with the given retention period. isEarly
// is true if the message then becomes visible before dueAt. The delay is never zero, which would select the queue's default.
func ComputeDelay(now, dueAt time.Time, retention time.Duration) (delay time.Duration, isEarly bool) {
	limit := min(MaxDelay, retention/2).Truncate(time.Second)
	if remaining := dueAt.Sub(now); remaining <= limit {
		return max((remaining + time.Second - 1).Truncate(time.Second), time.Second), false
	}
	return now.Add(limit).Truncate(hopAlignment).Sub(now).Truncate(time.Second), true
}
