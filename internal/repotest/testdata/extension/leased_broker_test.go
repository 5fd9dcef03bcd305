package extension

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

// jobServer is a JobClient in memory.
type jobServer struct {
	mu   sync.Mutex
	jobs []*storedJob
}

type storedJob struct {
	Job
	leaseEnd time.Time
}

func (s *jobServer) addJobs(messages []brokertest.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, message := range messages {
		s.jobs = append(s.jobs, &storedJob{Job: Job{ID: message.Body, Body: message.Body}})
	}
	return nil
}

func (s *jobServer) Lease(_ context.Context, maxCount int, leaseTime time.Duration) (jobs []Job, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stored := range s.jobs {
		if len(jobs) < maxCount && !time.Now().Before(stored.leaseEnd) {
			stored.Attempt++
			stored.leaseEnd, jobs = time.Now().Add(leaseTime), append(jobs, stored.Job)
		}
	}
	return jobs, nil
}

func (s *jobServer) updateJobs(jobs []Job, update func(jobIndex, storedIndex int)) (results []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results = make([]error, len(jobs))
	for i, job := range jobs {
		if index := slices.IndexFunc(s.jobs, func(stored *storedJob) bool { return stored.Job == job }); index >= 0 {
			update(i, index)
		} else {
			results[i] = broker.ErrLeaseLost
		}
	}
	return results
}

func (s *jobServer) Hide(_ context.Context, jobs []Job, durations []time.Duration) ([]error, error) {
	return s.updateJobs(jobs, func(i, index int) { s.jobs[index].leaseEnd = time.Now().Add(durations[i]) }), nil
}

func (s *jobServer) Delete(_ context.Context, jobs []Job) ([]error, error) {
	return s.updateJobs(jobs, func(_, index int) { s.jobs = slices.Delete(s.jobs, index, index+1) }), nil
}

func TestJobSource(t *testing.T) {
	brokertest.Run(t, brokertest.Config{RedeliveryTime: 61 * time.Second}, func(*testing.T) brokertest.Fixture[Job] {
		server := new(jobServer)
		return brokertest.Fixture[Job]{
			Send:    server.addJobs,
			GetBody: func(job Job) string { return job.Body },
			Consume: func(ctx context.Context, build func(stream.Stream[Job]), opts ...stream.Option) error {
				p := stream.New(opts...)
				build(JobSource(p, server))
				return p.Run(ctx)
			},
		}
	})
}

func TestALostLeaseCancelsItsCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, server, p := is.New(t), new(jobServer), stream.New()
		is.NoErr(server.addJobs([]brokertest.Message{{Body: "a"}}))
		runCtx, cancel := context.WithCancel(t.Context())
		var cause error
		stages.AckSink(JobSource(p, server), func(ctx context.Context, job Job) error {
			defer cancel()
			if _, err := server.Delete(ctx, []Job{job}); err != nil { // as another consumer could
				return err
			}
			<-ctx.Done()
			cause = context.Cause(ctx)
			return cause
		})
		is.NoErr(p.Run(runCtx))
		is.True(errors.Is(cause, broker.ErrLeaseLost))
	})
}
