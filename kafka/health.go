package kafka

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/stream/operator"
)

const minLogInterval = 10 * time.Second

// What can fail, apart from the fetches of each partition.
const (
	subjectBrokers = "checking the brokers"
	subjectGroup   = "membership of the group"
	subjectCommit  = "committing offsets"
)

func (id partitionID) getFetchSubject() string { return "fetching partition " + id.String() }

// health holds the last error of each subject that is failing.
type health struct {
	stage *operator.Stage

	mu       sync.Mutex
	failures map[string]healthFailure
}

type healthFailure struct {
	err      error
	loggedAt time.Time
}

// record records the result of an attempt. A nil err clears the subject.
func (h *health) record(subject string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		delete(h.failures, subject)
		return
	}
	if h.failures == nil {
		h.failures = map[string]healthFailure{}
	}
	loggedAt := h.failures[subject].loggedAt
	if time.Since(loggedAt) >= minLogInterval {
		loggedAt = time.Now()
		h.stage.GetLogger().Warn("a Kafka operation has failed", "operation", subject, "error", err.Error())
	}
	h.failures[subject] = healthFailure{fmt.Errorf("%s: %w", subject, err), loggedAt}
}

func (h *health) clear(subject string) { h.record(subject, nil) }

func (h *health) check() error {
	var errs []error
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(h.failures)) {
		errs = append(errs, h.failures[subject].err)
	}
	return errors.Join(errs...)
}

// recordResult updates the health. Until the source has joined its group, an error in its configuration ends Run.
func (s *source) recordResult(subject string, err error) {
	if isAnyOf(err, configurationErrors) && !s.wasAssigned.Load() {
		s.stage.DrainWithError(fmt.Errorf("kafka: %s: %w", subject, err))
	}
	s.health.record(subject, err)
}

func (s *source) recordFetch(id partitionID, err error) {
	if _, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
		s.recordResult(subjectGroup, err)
	} else if id.topic == "" || id.number < 0 {
		s.health.record(subjectBrokers, err)
	} else {
		s.health.record(id.getFetchSubject(), err)
	}
}

// reportExpiry reports offsets that were deleted, by retention or by an administrator, before they were fetched.
func (s *source) reportExpiry(id partitionID, lostCount int64) {
	if lostCount > 0 {
		s.reportLoss("records were deleted before they were consumed", fmt.Errorf("partition %s has lost %d unread offsets", id, lostCount))
	}
}

func (s *source) reportLoss(message string, err error) {
	s.stage.GetLogger().Error(message, "error", err.Error())
}

// clientLogger passes the client's warnings and errors to the pipeline's log, each message at most once in minLogInterval.
type clientLogger struct {
	logger   *slog.Logger
	limiters sync.Map // holds a *rate.Sometimes for each message
}

func (*clientLogger) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l *clientLogger) Log(_ kgo.LogLevel, message string, attrs ...any) {
	limiter, _ := l.limiters.LoadOrStore(message, &rate.Sometimes{Interval: minLogInterval})
	limiter.(*rate.Sometimes).Do(func() { l.logger.Warn("the Kafka client reports: "+message, attrs...) })
}
