package extension

import (
	"context"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// Job is one delivery from a job server. Its Attempt also identifies its lease.
type Job struct {
	ID, Body string
	Attempt  int
}

// JobClient calls a job server. Hide and Delete return one result for each job: nil, or broker.ErrLeaseLost.
type JobClient interface {
	Lease(ctx context.Context, maxCount int, d time.Duration) ([]Job, error) // does not wait for jobs
	Hide(ctx context.Context, jobs []Job, durations []time.Duration) ([]error, error)
	Delete(ctx context.Context, jobs []Job) ([]error, error)
}

// JobSource emits the server's jobs.
func JobSource(p *stream.Pipeline, client JobClient, opts ...stream.Option) stream.Stream[Job] {
	source, output := broker.NewSource[Job](p, broker.Config{Kind: "JobSource", Options: opts, CanHold: true})
	source.Serve(jobDriver{client}, broker.DriverConfig{PollInterval: time.Second})
	return output
}

type jobDriver struct{ client JobClient }

func (d jobDriver) Receive(ctx context.Context, request *broker.Request) (deliveries []*broker.Delivery[Job, Job], err error) {
	jobs, err := d.client.Lease(ctx, request.MaxCount, request.LeaseDuration)
	for _, job := range jobs {
		deliveries = append(deliveries, &broker.Delivery[Job, Job]{Value: job, Receipt: job, ID: job.ID, Attempt: job.Attempt, Size: len(job.Body)})
	}
	return deliveries, err
}

func (d jobDriver) Extend(ctx context.Context, entries []broker.Entry[Job]) error {
	return updateJobs(entries, func(jobs []Job, delays []time.Duration) ([]error, error) { return d.client.Hide(ctx, jobs, delays) })
}

func (d jobDriver) Release(ctx context.Context, entries []broker.Entry[Job]) error {
	return d.Extend(ctx, entries) // the job returns when its new lease ends
}

func (d jobDriver) Acknowledge(ctx context.Context, entries []broker.Entry[Job]) error {
	return updateJobs(entries, func(jobs []Job, _ []time.Duration) ([]error, error) { return d.client.Delete(ctx, jobs) })
}

func updateJobs(entries []broker.Entry[Job], call func([]Job, []time.Duration) ([]error, error)) error {
	jobs, delays := make([]Job, len(entries)), make([]time.Duration, len(entries))
	for i, entry := range entries {
		jobs[i], delays[i] = entry.Receipt, entry.Delay
	}
	results, err := call(jobs, delays)
	for i, result := range results {
		entries[i].Err = result
	}
	return err
}
