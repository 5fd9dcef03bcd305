package main

import (
	"math/rand/v2"
	"time"
)

// A workload is the input and the environment of one trial.
type workload struct {
	ItemCount int // messages in total, or items in each run of a local program
	RunCount  int // runs of a local program

	RoundTrip       time.Duration // zero for a local program, which has no emulator
	IsPinned        bool          // the side and the emulator each run on one core
	IsVirtualTime   bool          // the side and the emulator run in one process, under testing/synctest
	BodySize        int           // in bytes
	GroupCount      int           // of a FIFO queue; zero for a standard queue
	QueueCount      int           // queues over which the messages are distributed
	FaultRate       float64       // the fraction of calls and batch entries that the emulator fails
	MinResponseSize int           // messages in a receive's response; zero for full responses
	MaxResponseSize int
	CallsPerSecond  int           // the output queue's quota; zero for none
	MaxReceives     int           // the input queues' redrive policy; zero for none
	BurstSize       int           // messages that arrive together; zero for a backlog
	BurstInterval   time.Duration // the delay before each burst

	IsSendOnly      bool          // the side generates the messages and receives none
	IsRelay         bool          // the side forwards the messages to the output queue
	JobDuration     time.Duration // how long a handler sleeps
	HasUnevenJobs   bool          // 9% of the jobs take 25 times JobDuration, and 1% take 250 times
	FailOneIn       int           // one message in FailOneIn fails on its first attempt
	WorkerCount     int           // workers, receive loops or sending goroutines of each consumer or producer
	MaxRequests     int           // gocloud's limit on concurrent requests of each action; zero for its default
	UsesSQSJSON     bool          // a peer decodes bodies with sqs.JSON, not with encoding/json
	ConsumerCount   int           // consumers that compete for the messages
	RestartCount    int           // rolling restarts of all consumers; requires IsVirtualTime
	ReceivesSIGTERM bool          // the side gets SIGTERM when a quarter of the messages are deleted
}

func (w workload) isLocal() bool { return w.RoundTrip == 0 }

// scaleBy keeps ItemCount a multiple of ten, so that a side that sends only full batches can finish.
func (w workload) scaleBy(factor float64) workload {
	w.QueueCount, w.ConsumerCount, w.RunCount = max(w.QueueCount, 1), max(w.ConsumerCount, 1), max(w.RunCount, 1)
	if w.RunCount > 1 {
		w.RunCount = max(int(float64(w.RunCount)*factor), 1)
	} else {
		w.ItemCount = max(int(float64(w.ItemCount)*factor)/10, 1) * 10
	}
	return w
}

// hashID maps id to a number from 0 to n-1, identically in every trial.
func hashID(id, n int) int { return int(rand.NewPCG(uint64(id), 1).Uint64() % uint64(n)) }

func (w workload) getJobDuration(id int) time.Duration {
	switch percentile := hashID(id, 100); {
	case w.HasUnevenJobs && percentile == 0:
		return 250 * w.JobDuration
	case w.HasUnevenJobs && percentile < 10:
		return 25 * w.JobDuration
	}
	return w.JobDuration
}

// computeIdealDuration returns the time that equal jobs take if no worker is idle while a job waits.
func (w workload) computeIdealDuration() time.Duration {
	totalWorkers := w.ConsumerCount * w.WorkerCount
	return time.Duration((w.ItemCount+totalWorkers-1)/totalWorkers) * w.JobDuration
}
