// Package health reports a broker's failed calls to the operator, as rate-limited log records and as a health error.
package health

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/apierror"
)

const (
	// minLogInterval is the minimum time between two log records with the same message and error kind.
	minLogInterval   = 10 * time.Second
	defaultThreshold = 3
	// failureTTL clears the health error of an operation that is no longer called.
	failureTTL = time.Minute
)

// Reporter records the results of one queue's calls. It is safe for concurrent use.
type Reporter struct {
	Log *slog.Logger
	// Threshold is the number of consecutive failures at which an operation is unhealthy. The default is 3.
	Threshold int

	mu        sync.Mutex
	logStates map[logKey]logState
	failures  map[string]consecutiveFailures // by operation
}

type logKey struct {
	operation, message string
	kind               apierror.Kind
}

type logState struct {
	loggedAt        time.Time
	suppressedCount int
}

type consecutiveFailures struct {
	count    int
	lastErr  error
	failedAt time.Time
}

// RecordSuccess resets the failure count of operation.
func (r *Reporter) RecordSuccess(operation string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.failures, operation)
}

// RecordFailure counts err toward the health of operation if it has a class, and logs it with [Reporter.LogFailure]. The
// failure of a single batch entry affects health only if it is a denial. A denial makes operation unhealthy immediately.
func (r *Reporter) RecordFailure(operation, message string, err error) {
	class := apierror.Classify(err)
	if isDenied := class.Kind == apierror.AccessDenied; isDenied || class.Kind != 0 && !class.IsEntry {
		r.mu.Lock()
		count := r.failures[operation].count + 1
		if isDenied {
			count = r.getThreshold()
		}
		if r.failures == nil {
			r.failures = map[string]consecutiveFailures{}
		}
		r.failures[operation] = consecutiveFailures{count, err, time.Now()}
		r.mu.Unlock()
	}
	r.LogFailure(operation, message, err)
}

func (r *Reporter) getThreshold() int { return cmp.Or(r.Threshold, defaultThreshold) }

// LogFailure logs message at most once per minLogInterval for each operation and kind of error.
func (r *Reporter) LogFailure(operation, message string, err error, attrs ...any) {
	kind := apierror.GetKind(err)
	suppressedCount, allowed := r.acquireLogSlot(logKey{operation, message, kind})
	if !allowed {
		return
	}
	level, attrs := slog.LevelWarn, append(attrs, "error", err.Error())
	if kind == apierror.AccessDenied || kind == apierror.QueueNotFound {
		level = slog.LevelError
	}
	if suppressedCount > 0 {
		attrs = append(attrs, "also_since_last_line", suppressedCount)
	}
	r.Log.Log(context.Background(), level, message, attrs...)
}

// acquireLogSlot reports whether a record with this key may be logged now, and how many were suppressed before it.
func (r *Reporter) acquireLogSlot(key logKey) (suppressedCount int, allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logStates == nil {
		r.logStates = map[logKey]logState{}
	}
	previous, found := r.logStates[key]
	if found && time.Since(previous.loggedAt) < minLogInterval {
		r.logStates[key] = logState{previous.loggedAt, previous.suppressedCount + 1}
		return 0, false
	}
	r.logStates[key] = logState{loggedAt: time.Now()}
	return previous.suppressedCount, true
}

// GetHealthError returns the latest errors of the unhealthy operations, or nil.
func (r *Reporter) GetHealthError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, operation := range slices.Sorted(maps.Keys(r.failures)) {
		if f := r.failures[operation]; f.count >= r.getThreshold() && time.Since(f.failedAt) < failureTTL {
			errs = append(errs, f.lastErr)
		}
	}
	return errors.Join(errs...)
}
