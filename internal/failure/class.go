// Package failure classifies the errors that callbacks return, and converts panics to errors.
package failure

import (
	"errors"
	"fmt"
	"time"
)

// ErrReleased releases an item instead of failing it, because its processing did not start.
var ErrReleased = errors.New("the item was released without being processed")

// Class is the handling that an error requests.
type Class struct {
	Discard   bool // drop the item
	Permanent bool // a retry cannot succeed
	Fatal     bool // stop the pipeline
	Released  bool // the item was not processed
	Skipped   bool // it was not processed for a reason that does not concern it, so its source may retry it
	Postponed bool // it was skipped because its turn did not come in time, so the stage may retry it
	Snoozed   bool // it is released to wait for Delay, which spends no attempt
	Shared    bool // the members of a Partial that have this mark failed together, so the error is not their own
	Delayed   bool // Delay replaces the source's redelivery policy
	Delay     time.Duration
}

type classifiedError struct {
	error
	class Class
}

func (e *classifiedError) Unwrap() error { return e.error }

// Mark attaches class to err. It returns nil if err is nil.
func Mark(err error, class Class) error {
	if err == nil {
		return nil
	}
	return &classifiedError{err, class}
}

// MaxSnooze is the longest wait. A deferred message is copied every few minutes, and its duplicates multiply with each copy.
const MaxSnooze = 14 * 24 * time.Hour

// NewSnooze returns the error that has an item wait for delay.
func NewSnooze(delay time.Duration) error {
	if delay > MaxSnooze {
		return fmt.Errorf("stream.Snooze(%v): the delay must be at most %v: snooze again when that has passed", delay, MaxSnooze)
	}
	return Mark(fmt.Errorf("snoozed for %v", delay), Class{Released: true, Snoozed: true, Delayed: true, Delay: max(delay, 0)})
}

// Classify reads the marks on err. It does not use errors.As, which would let one discarded error among several
// joined errors delete a message that the others failed.
func Classify(err error) (class Class) {
	switch e := err.(type) { //nolint:errorlint // this function walks the error tree
	case *classifiedError:
		class = Classify(e.error)
		class.Fatal = class.Fatal || e.class.Fatal
		class.Permanent = class.Permanent || e.class.Permanent
		class.Released = class.Released || e.class.Released
		class.Skipped = class.Skipped || e.class.Skipped
		class.Postponed = class.Postponed || e.class.Postponed
		class.Snoozed = class.Snoozed || e.class.Snoozed
		class.Shared = class.Shared || e.class.Shared
		class.Discard = e.class.Discard
		if e.class.Delayed {
			class.Delayed, class.Delay = true, e.class.Delay
		}
	case *Partial:
		class = classifyAll(e.Unwrap())
		class.Permanent = class.Permanent || class.Discard
		class.Discard = false // a Partial decides nothing for the members that it does not name
	case interface{ Unwrap() []error }:
		class = classifyAll(e.Unwrap())
		class.Released = class.Released || errors.Is(err, ErrReleased)
	case interface{ Unwrap() error }:
		class = Classify(e.Unwrap())
	default:
		class.Released = errors.Is(err, ErrReleased)
	}
	return class
}

func classifyAll(errs []error) Class {
	hasErrors := len(errs) > 0
	all := Class{Discard: hasErrors, Permanent: hasErrors, Released: hasErrors, Snoozed: hasErrors}
	for _, err := range errs {
		class := Classify(err)
		all.Discard = all.Discard && class.Discard
		all.Permanent = all.Permanent && (class.Permanent || class.Discard)
		all.Released = all.Released && class.Released
		all.Snoozed = all.Snoozed && class.Snoozed
		all.Fatal = all.Fatal || class.Fatal
		all.Delayed = all.Delayed || class.Delayed
		all.Delay = max(all.Delay, class.Delay)
	}
	return all
}

// CopyOuterMarks returns memberErr with the marks that batchErr has outside its [Partial].
func CopyOuterMarks(memberErr, batchErr error) error {
	for err := batchErr; err != nil; err = errors.Unwrap(err) {
		switch e := err.(type) { //nolint:errorlint // this function walks the error chain
		case *classifiedError:
			return Mark(CopyOuterMarks(memberErr, e.error), e.class)
		case *Partial:
			return memberErr
		}
	}
	return memberErr
}
