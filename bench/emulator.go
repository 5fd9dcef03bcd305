//go:build !baseline

package main

import (
	"net"
	"net/rpc"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

func init() { childRoles[roleEmulator] = serveEmulator }

// An emulator serves one trial. Its exported methods are the control channel.
type emulator struct {
	queueURLs
	workload           workload
	server             *sqstest.Server
	listener           *sqstest.Listener
	inputs             []*sqstest.Queue
	output, deadLetter *sqstest.Queue
	initialCPUTime     time.Duration

	mu           sync.Mutex
	deletedCount int
	waiters      map[int]chan struct{} // each is closed when deletedCount reaches its key
}

// newEmulator creates the queues of w and, unless its messages arrive in bursts, their backlog.
func newEmulator(w workload) *emulator {
	e := &emulator{workload: w, server: sqstest.New(), waiters: map[int]chan struct{}{}}
	e.server.SetHistory(false)
	e.server.SetLatency(w.RoundTrip)
	if w.FaultRate > 0 {
		e.server.SetFault(sqstest.Flaky(1, w.FaultRate))
	}
	if w.MaxResponseSize > 0 {
		e.server.SetResponseSize(w.MinResponseSize, w.MaxResponseSize, 1)
	}
	var suffix string
	if w.GroupCount > 0 {
		suffix = ".fifo"
	}
	e.output = e.server.CreateQueue("output"+suffix, sqstest.QueueConfig{CallsPerSecond: w.CallsPerSecond})
	e.OutputURL = e.output.URL()
	if w.MaxReceives > 0 {
		e.deadLetter = e.server.CreateQueue("dead-letter"+suffix, sqstest.QueueConfig{})
	}
	for i := range w.QueueCount {
		queue := e.server.CreateQueue("input"+strconv.Itoa(i)+suffix, sqstest.QueueConfig{DeadLetterQueue: e.deadLetter, MaxReceives: w.MaxReceives})
		queue.OnDelete(e.countDelete)
		e.inputs, e.InputURLs = append(e.inputs, queue), append(e.InputURLs, queue.URL())
	}
	if !w.IsSendOnly && w.BurstSize == 0 {
		e.putMessages()
	}
	return e
}

func serveEmulator(t trial) error {
	// The emulator trades memory for CPU time, so that it limits the measured side as little as possible.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(3 << 29)

	e := newEmulator(t.Workload)
	var err error
	if e.listener, err = e.server.ListenTLS(); err != nil {
		return err
	}
	control, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	if err := rpc.RegisterName(controlService, e); err != nil {
		return err
	}
	runtime.GC()
	e.initialCPUTime, _ = getProcessUsage()
	if err := writeResponse(endpoints{e.queueURLs, e.listener.URL, control.Addr().String(), e.listener.CertPEM}); err != nil {
		return err
	}
	rpc.Accept(control)
	return nil
}

func (e *emulator) putMessages() {
	w, template := e.workload, newBodyTemplate(e.workload.BodySize)
	for id := range w.ItemCount {
		if w.BurstSize > 0 && id%w.BurstSize == 0 {
			time.Sleep(w.BurstInterval)
		}
		m := sqstest.Message{Body: template.formatBody(id)}
		if w.GroupCount > 0 {
			m.GroupID = strconv.Itoa(id % w.GroupCount)
		}
		e.inputs[id%w.QueueCount].Put(m)
	}
}

func (e *emulator) countDelete(sqstest.Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.deletedCount++
	if waiter := e.waiters[e.deletedCount]; waiter != nil {
		close(waiter)
	}
}

// WaitForDeletes sends the workload's bursts, if it has any, and returns when the response to delete number count
// reaches its caller. Every side is therefore timed by the same rule, with no instrumentation in its client.
func (e *emulator) WaitForDeletes(count int, usage *emulatorUsage) error {
	e.mu.Lock()
	waiter, isPending := e.waiters[count], e.deletedCount < count
	if waiter == nil {
		waiter = make(chan struct{})
		e.waiters[count] = waiter
	}
	e.mu.Unlock()
	if isPending {
		if e.workload.BurstSize > 0 {
			e.putMessages()
		}
		<-waiter
		time.Sleep(e.workload.RoundTrip / 2)
	}
	cpuTime, _ := getProcessUsage()
	*usage = emulatorUsage{e.server.Requests().Total, e.listener.Connections(), cpuTime - e.initialCPUTime}
	return nil
}

// GetQueueState returns the counts of the input queues and the digest of the output queue.
func (e *emulator) GetQueueState(_ int, state *queueState) error {
	for _, queue := range e.inputs {
		stats := queue.Stats()
		state.InFlightCount += stats.InFlight
		state.DeletedCount += stats.Deleted
	}
	return visitOrders(e.output, func(o order) { state.Sent.addOrder(o.ID, o.computeChecksum()) })
}

func visitOrders(queue *sqstest.Queue, visit func(order)) error {
	for _, m := range queue.Messages() {
		o, err := decodeOrder([]byte(m.Body))
		if err != nil {
			return err
		}
		visit(o)
	}
	return nil
}
