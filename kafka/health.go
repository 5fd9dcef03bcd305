package kafka

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"
)

// minLogInterval is the minimum time between two of the client's log records with one message.
const minLogInterval = 10 * time.Second

// What can fail, apart from the fetches of each partition.
const (
	subjectBrokers = "checking the brokers"
	subjectGroup   = "membership of the group"
	subjectCommit  = "committing offsets"
)

func (id partitionID) getFetchSubject() string { return "fetching partition " + id.String() }

// recordResult updates the health. Until the source has joined its group, an error in its configuration ends Run.
func (s *source) recordResult(subject string, err error) {
	if isAnyOf(err, configurationErrors) && !s.wasAssigned.Load() {
		s.stage.DrainWithError(fmt.Errorf("kafka: %s: %w", subject, err))
	}
	s.health.Record(subject, err)
}

func (s *source) recordFetch(id partitionID, err error) {
	if _, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
		s.recordResult(subjectGroup, err)
	} else if id.topic == "" || id.number < 0 {
		s.health.Record(subjectBrokers, err)
	} else {
		s.tracker.setFetchError(id, err)
		s.health.Record(id.getFetchSubject(), err)
	}
}

func (t *tracker) setFetchError(id partitionID, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.partitions[id]; p != nil {
		p.fetchErr = err
	}
}

// reportExpiry reports offsets that were deleted, by retention or by an administrator, before they were fetched.
func (s *source) reportExpiry(id partitionID, lostCount int64) {
	if lostCount > 0 {
		s.stage.GetLogger().Error("records were deleted before they were consumed", "partition", id.String(), "count", lostCount)
	}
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
