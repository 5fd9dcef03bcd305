package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/rpc"
	"syscall"
	"time"
)

const trialTimeout = 90 * time.Second

// A trial is one run of a program on a workload. Its exported fields are the input of a child process.
type trial struct {
	Program       string
	Workload      workload
	Endpoints     endpoints
	ProfilePrefix string // the prefix of the profiles' paths; empty for no profiles

	sideExecutable string // empty for this executable
}

// runProcesses runs the trial, verifies its results and returns its measurements.
func (t trial) runProcesses(ctx context.Context) (m measurements, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, trialTimeout, fmt.Errorf("the trial exceeded its timeout of %v", trialTimeout))
	defer cancel()
	switch {
	case t.Workload.IsVirtualTime:
		m, err = t.runVirtualTime(ctx)
	case t.Workload.isLocal():
		m, err = t.runLocal(ctx)
	default:
		m, err = t.runWithEmulator(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, context.Cause(ctx))
	}
	return m, nil
}

func (t trial) runVirtualTime(ctx context.Context) (m measurements, err error) {
	child, err := startChild(ctx, roleVirtualTime, t)
	if err != nil {
		return nil, err
	}
	defer child.killProcess()
	err = child.readResponse(&m)
	return m, err
}

func (t trial) runLocal(ctx context.Context) (measurements, error) {
	reports, _, err := t.runSides(ctx, nil)
	if err != nil {
		return nil, err
	}
	return summarizeReports(t.Workload.ItemCount*t.Workload.RunCount, reports), nil
}

func (t trial) runWithEmulator(ctx context.Context) (measurements, error) {
	child, err := startChild(ctx, roleEmulator, t)
	if err != nil {
		return nil, err
	}
	defer child.killProcess()
	if err := child.readResponse(&t.Endpoints); err != nil {
		return nil, err
	}
	control, err := rpc.Dial("tcp", t.Endpoints.ControlAddress)
	if err != nil {
		return nil, err
	}
	defer control.Close()

	reports, shutdownDuration, err := t.runSides(ctx, control)
	if err != nil {
		return nil, err
	}
	var state queueState
	if err := control.Call(getQueueStateMethod, 0, &state); err != nil {
		return nil, err
	}
	var handled digest
	for _, r := range reports {
		handled.addDigest(r.Handled)
	}
	w := t.Workload
	if w.ReceivesSIGTERM {
		m := summarizeReports(handled.Count, reports)
		m[shutdownSeconds] = shutdownDuration.Seconds()
		m[inFlightCount], m[undeletedCount] = float64(state.InFlightCount), float64(handled.Count-state.DeletedCount)
		return m, nil
	}
	m := summarizeReports(w.ItemCount, reports)
	if w.JobDuration > 0 {
		m[durationOverIdeal] = m[elapsedSeconds] / w.computeIdealDuration().Seconds()
	}
	return m, w.verifyResults(handled, state.Sent, reports)
}

// runSides returns each process's report and, if the workload sends them SIGTERM, the time that they took to exit.
func (t trial) runSides(ctx context.Context, control *rpc.Client) ([]sideReport, time.Duration, error) {
	children := make([]*childProcess, t.Workload.ConsumerCount)
	for i := range children {
		child, err := startChild(ctx, roleSide, t)
		if err != nil {
			return nil, 0, err
		}
		defer child.killProcess()
		children[i] = child
		t.ProfilePrefix = "" // only the first process is profiled
	}
	if t.Workload.ReceivesSIGTERM {
		if err := control.Call(waitForDeletesMethod, t.Workload.ItemCount/4, new(emulatorUsage)); err != nil {
			return nil, 0, err
		}
		for _, child := range children {
			if err := child.cmd.Process.Signal(syscall.SIGTERM); err != nil {
				return nil, 0, err
			}
		}
	}
	signaledAt := time.Now()
	reports := make([]sideReport, len(children))
	for i, child := range children {
		if err := errors.Join(child.readResponse(&reports[i]), child.cmd.Wait()); err != nil {
			return nil, 0, err
		}
	}
	return reports, time.Since(signaledAt), nil
}

// verifyResults compares the digests of the handled and the sent messages with the digest of the workload.
func (w workload) verifyResults(handled, sent digest, reports []sideReport) error {
	sample, err := decodeOrder([]byte(newBodyTemplate(w.BodySize).formatBody(0)))
	if err != nil {
		return err
	}
	var expected digest
	for id := range w.ItemCount {
		expected.addOrder(id, sample.computeChecksum())
	}
	if !w.IsSendOnly && handled != expected {
		return fmt.Errorf("the digest of the handled messages is %+v, expected %+v", handled, expected)
	}
	if (w.IsSendOnly || w.IsRelay) && sent != expected {
		return fmt.Errorf("the digest of the sent messages is %+v, expected %+v", sent, expected)
	}
	for _, r := range reports {
		if r.OutOfOrderCount > 0 || r.DuplicateCount > 0 && w.FaultRate == 0 {
			return fmt.Errorf("%d messages were out of order and %d were duplicates", r.OutOfOrderCount, r.DuplicateCount)
		}
	}
	return nil
}

func summarizeReports(count int, reports []sideReport) measurements {
	n := float64(count)
	m := measurements{itemCount: n}
	minHandledCount, cpuSeconds := count, 0.0
	for _, r := range reports {
		cpuSeconds += r.CPUTime.Seconds()
		minHandledCount = min(minHandledCount, r.Handled.Count)
		m[elapsedSeconds] = max(m[elapsedSeconds], r.Elapsed.Seconds())
		m[peakMemory] = max(m[peakMemory], float64(r.PeakBytes)/mib)
		m[allocsPerItem] += float64(r.AllocCount) / n
		m[duplicateCount] += float64(r.DuplicateCount)
	}
	maps.Copy(m, reports[0].Measurements)
	m[throughput], m[itemsPerCPUSecond] = n/m[elapsedSeconds], n/cpuSeconds
	m[cpuPerItem], m[coresUsed] = cpuSeconds*1e6/n, cpuSeconds/m[elapsedSeconds]
	m[minConsumerShare] = float64(minHandledCount*len(reports)) / n
	if usage := reports[0].Emulator; usage.RequestCount > 0 {
		m[requestsPerMessage], m[connectionCount] = float64(usage.RequestCount)/n, float64(usage.ConnectionCount)
		m[emulatorCoresUsed] = usage.CPUTime.Seconds() / m[elapsedSeconds]
	}
	return m
}
