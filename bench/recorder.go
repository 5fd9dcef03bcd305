package main

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sluice/sluice/sqs"
)

// A recorder is the handler that every side calls. It takes no lock, so that it adds no contention.
type recorder struct {
	workload        workload
	startedAt       time.Time
	records         []messageRecord // indexed by order.ID
	outOfOrderCount atomic.Int64
	lastReadAt      atomic.Int64 // the time of the last read from a connection, if BurstSize is 1
}

// A messageRecord holds the events of one message. Times are Unix nanoseconds, and are recorded only for workloads
// with jobs or bursts.
type messageRecord struct {
	hasFailed                              atomic.Bool
	completionCount, checksum              atomic.Int32
	sentAt, receivedAt, startedAt, endedAt atomic.Int64
}

func newRecorder(w workload) *recorder {
	return &recorder{workload: w, startedAt: time.Now(), records: make([]messageRecord, w.ItemCount)}
}

var errInjected = errors.New("injected failure")

func (r *recorder) handleOrder(ctx context.Context, o order) error {
	w, record := &r.workload, &r.records[o.ID]
	if w.BurstSize > 0 || w.JobDuration > 0 {
		record.receivedAt.Store(r.lastReadAt.Load())
		record.startedAt.Store(time.Now().UnixNano())
		record.sentAt.Store(o.SentAt)
	}
	if w.FailOneIn > 0 && hashID(o.ID, w.FailOneIn) == 0 && !record.hasFailed.Swap(true) {
		return errInjected
	}
	if w.GroupCount > 0 && o.ID >= w.GroupCount && r.records[o.ID-w.GroupCount].completionCount.Load() == 0 {
		r.outOfOrderCount.Add(1)
	}
	if w.JobDuration > 0 {
		select {
		case <-time.After(w.getJobDuration(o.ID)):
		case <-ctx.Done():
			return ctx.Err()
		}
		record.endedAt.Store(time.Now().UnixNano())
		runtime.KeepAlive(o.Note) // a real job references its body until it ends
	}
	record.checksum.Store(int32(o.computeChecksum()))
	record.completionCount.Add(1)
	return nil
}

// handleBody decodes body with the workload's decoder and handles the order. It does not copy body, so that a peer
// pays nothing for the type in which its library delivers a body.
func (r *recorder) handleBody(ctx context.Context, body string) error {
	var o order
	var err error
	if r.workload.UsesSQSJSON {
		o, err = sqs.JSON[order](ctx, sqs.Message{Body: body})
	} else {
		o, err = decodeOrder(unsafe.Slice(unsafe.StringData(body), len(body)))
	}
	if err != nil {
		return err
	}
	return r.handleOrder(ctx, o)
}

func (r *recorder) fillReport(report *sideReport) {
	var deliveryLatencies, responseLatencies []float64
	for id := range r.records {
		record := &r.records[id]
		if count := int(record.completionCount.Load()); count > 0 {
			report.Handled.addOrder(id, int(record.checksum.Load()))
			report.DuplicateCount += count - 1
			deliveryLatencies = append(deliveryLatencies, float64(record.startedAt.Load()-record.sentAt.Load())/1e6)
			responseLatencies = append(responseLatencies, float64(record.startedAt.Load()-record.receivedAt.Load())/1e6)
		}
	}
	report.OutOfOrderCount, report.Measurements = int(r.outOfOrderCount.Load()), measurements{}
	if r.workload.BurstSize > 0 {
		report.Measurements[deliveryLatency] = computeMedian(deliveryLatencies)
	}
	if r.workload.BurstSize == 1 {
		report.Measurements[responseLatency] = computeMedian(responseLatencies)
	}
	if r.workload.JobDuration > 0 && r.workload.ConsumerCount == 1 {
		report.Measurements[workerUtilization] = r.computeUtilization()
	}
}

// computeUtilization covers the interval from the side's start to the start of the last job, after which the queue
// has no work for an idle worker.
func (r *recorder) computeUtilization() float64 {
	var lastStartedAt, busyTime int64
	for id := range r.records {
		lastStartedAt = max(lastStartedAt, r.records[id].startedAt.Load())
	}
	for id := range r.records {
		busyTime += min(r.records[id].endedAt.Load(), lastStartedAt) - r.records[id].startedAt.Load()
	}
	return float64(busyTime) / float64(lastStartedAt-r.startedAt.UnixNano()) / float64(r.workload.WorkerCount)
}
