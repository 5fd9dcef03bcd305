package extension

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const leaseTime, pollInterval, receiveSize = 30 * time.Second, time.Second, 10

// Job is one delivery from a job server. Its Attempt also identifies its lease.
type Job struct {
	ID, Body string
	Attempt  int
}

// JobClient calls a job server. It retries transient errors, and its calls time out well within leaseTime.
type JobClient interface {
	Receive(ctx context.Context, maxCount int, leaseTime time.Duration) ([]Job, error) // does not wait for jobs
	Extend(ctx context.Context, job Job, leaseTime time.Duration) error
	Delete(ctx context.Context, job Job) error
}

// JobSource emits the server's jobs. A job that is not done is redelivered when its lease expires.
func JobSource(p *stream.Pipeline, client JobClient, opts ...stream.Option) stream.Stream[Job] {
	source, output := broker.NewSource[Job](p, broker.Config{Kind: "JobSource", Options: opts, CanHold: true})
	stage := source.GetStage()
	stage.RunService(func(ctx context.Context, _ <-chan struct{}) {
		var leases sync.WaitGroup
		defer leases.Wait()
		defer source.End()
		isEmpty := false
		for draining, _ := stage.GetContexts(); draining.Err() == nil; {
			if demand := source.GetDemand(); isEmpty || demand.IsPaused || demand.Waiting > 0 {
				source.SetFlow(broker.Flow{IsIdle: true, RefillThreshold: min(demand.Waiting, 1)})
				select {
				case <-source.GetNotifications():
				case <-time.After(pollInterval):
					isEmpty = false
				case <-draining.Done():
				}
				continue
			}
			source.SetFlow(broker.Flow{})
			deadline := time.Now().Add(leaseTime) // read before the request, so that it is never too late
			jobs, err := client.Receive(ctx, receiveSize, leaseTime)
			if isEmpty = len(jobs) == 0; err != nil {
				stage.DrainWithError(err)
			}
			for _, job := range jobs {
				l := &lease{outcome: make(chan stream.Outcome, 1)}
				l.Value, l.ID, l.Attempt, l.Acknowledger = job, job.ID, job.Attempt, l
				l.SetDeadline(deadline)
				source.Deliver(&l.Message)
				leases.Go(func() {
					if err := l.holdUntilSettled(ctx, client); err != nil {
						stage.GetLogger().Warn("the job will be redelivered", "job", job.ID, "error", err)
					}
				})
			}
		}
	})
	return output
}

type lease struct {
	broker.Message[Job]
	outcome chan stream.Outcome
}

// Settle implements broker.Acknowledger. It must not block, so holdUntilSettled makes the request.
func (l *lease) Settle(outcome stream.Outcome) { l.outcome <- outcome }

func (l *lease) holdUntilSettled(ctx context.Context, client JobClient) error {
	for {
		select {
		case outcome := <-l.outcome:
			if outcome.Status != stream.Done {
				return nil
			}
			return client.Delete(ctx, l.Value)
		case now := <-time.After(leaseTime / 3):
			if err := client.Extend(ctx, l.Value, leaseTime); err != nil {
				l.Revoke(err)
				return err
			}
			l.SetDeadline(now.Add(leaseTime))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
