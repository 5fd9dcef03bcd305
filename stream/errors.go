package stream

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/failure"
)

// ErrReleased releases an item instead of failing it, when a callback returns it or [Item.Done] receives it. Nothing is
// logged, and the item's message returns to its queue at once, with its receive count incremented.
var ErrReleased = failure.ErrReleased

// Discard marks err as the reason to drop an item. The error is logged and the item is done, so its message is deleted.
// Returned for a whole batch, it drops every member. Like the other marks, it survives wrapping with %w, and returns nil
// for nil.
func Discard(err error) error { return failure.Mark(err, failure.Class{Discard: true}) }

// Permanent marks err as an error that a retry cannot cure. The item fails as usual, but it is not retried in place and
// does not count toward an outage. A dead-letter interceptor moves its message at once, if the failure is its own.
func Permanent(err error) error { return failure.Mark(err, failure.Class{Permanent: true}) }

// RetryAfter marks err so that the item's message is retried after delay, whatever its source's policy is.
func RetryAfter(err error, delay time.Duration) error {
	return failure.Mark(err, failure.Class{Delayed: true, Delay: max(delay, 0)})
}

// Snooze returns the error with which a callback says that its item is not due for delay. That is not a failure: nothing is
// logged, and no attempt is spent. After a short delay the callback runs again. For a long one the message is deferred at its
// broker, where that is possible, and then starts again at its source. The longest delay is 14 days.
func Snooze(delay time.Duration) error { return failure.NewSnooze(delay) }

// IsSnooze reports whether err comes from [Snooze]. Joined errors are snoozes only if all of them are.
func IsSnooze(err error) bool { return failure.Classify(err).Snoozed }

// GetDelay returns the delay that err requests through [RetryAfter] or [Snooze], if it does. Of joined errors, it is the longest.
func GetDelay(err error) (delay time.Duration, ok bool) {
	class := failure.Classify(err)
	return class.Delay, class.Delayed
}

// Fatal marks err as a reason to stop the pipeline. The item fails, and Run returns err.
func Fatal(err error) error { return failure.Mark(err, failure.Class{Fatal: true}) }

// IsFatal reports whether err, or any error that is joined in it, is marked by [Fatal].
func IsFatal(err error) bool { return failure.Classify(err).Fatal }

// IsPermanent reports whether err is marked by [Permanent]. Joined errors are permanent only if all of them are.
func IsPermanent(err error) bool { return failure.Classify(err).Permanent }

// IsDiscard reports whether err is marked by [Discard]. Joined errors are discards only if all of them are.
func IsDiscard(err error) bool { return failure.Classify(err).Discard }

// Partial returns the error with which a sink or a stages.MapBatch function fails some members of a batch, by index. The
// other members succeed. It returns nil if errs holds no error. Each member's error may be marked, or be a Partial if that
// member is itself a batch. In a run of one key's items, the members after the first one that is named count as not
// attempted.
//
// An index does not identify a member after a Map or a Via has replaced the slice, or if the callback has changed the
// element at that index, as by sorting. The whole batch then fails, and its messages are retried in smaller batches.
func Partial(errs map[int]error) error { return failure.NewPartial(errs) }

// PartialErrors returns the members' errors if err is or wraps a [Partial], and otherwise nil.
func PartialErrors(err error) map[int]error {
	if partial := failure.FindPartial(err); partial != nil {
		return maps.Clone(partial.Errors)
	}
	return nil
}
