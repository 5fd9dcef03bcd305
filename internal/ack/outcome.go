package ack

import "time"

// Status is how an item ended.
type Status uint8

// The statuses.
const (
	Done Status = iota
	Released
	Failed
	// Canceled is Released for an item that no later stage accepts any more. It never leaves the kernel.
	Canceled
)

// String returns the status's name in lower case.
func (s Status) String() string {
	switch s {
	case Done:
		return "done"
	case Released, Canceled:
		return "released"
	default:
		return "failed"
	}
}

// Normalize returns the status as users see it, for whom Canceled is Released.
func (s Status) Normalize() Status {
	if s == Canceled {
		return Released
	}
	return s
}

var precedence = [...]uint8{Done: 0, Canceled: 1, Released: 2, Failed: 3}

// combineStatuses returns the status of an item whose parts ended with a and b.
func combineStatuses(a, b Status) Status {
	if precedence[b] > precedence[a] {
		return b
	}
	return a
}

// Outcome is the final decision about one delivery of a message. Package stream documents the fields.
type Outcome struct {
	Status       Status
	Err          error
	Delay        time.Duration
	Delayed      bool
	Reason       error
	DeadLettered bool
	Deferred     bool
}
