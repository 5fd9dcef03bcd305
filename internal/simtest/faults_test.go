package simtest_test

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

// faultProfile selects the faults that the emulator injects.
type faultProfile string

const (
	noFaults        faultProfile = "none"
	transientFaults faultProfile = "transient" // a few calls and entries fail immediately, with no side effect
	allFaults       faultProfile = "all"       // every fault that the emulator has, and an outage
)

// maxFaultTime is how long one fault can disturb a consumer: the timeout of a call that hangs, and the backoff after it.
const maxFaultTime = 45 * time.Second

// serverLimits holds the limits that SQS applies even when it is healthy. Zero means the emulator's default.
type serverLimits struct {
	MinResponseSize, MaxResponseSize int
	CallsPerSecond                   int // applies to a FIFO queue only
	MaxInFlight                      int
}

// pickServerLimits also draws values far below SQS's own, so that a few dozen messages reach them.
func pickServerLimits(d randomSource) serverLimits {
	responseSizes := pick(d, [2]int{10, 10}, [2]int{10, 10}, [2]int{9, 9}, [2]int{1, 3}, [2]int{1, 10})
	return serverLimits{
		MinResponseSize: responseSizes[0],
		MaxResponseSize: responseSizes[1],
		CallsPerSecond:  pick(d, 0, 0, 0, sqstest.FIFOQuota, sqstest.FIFOQuota, 10),
		MaxInFlight:     pick(d, 0, 0, 0, 0, 0, 0, 4, 20),
	}
}

// applyServerLimits applies the scenario's limits to the server and to the input queue's config.
func (sim *simulation) applyServerLimits(config *sqstest.QueueConfig) {
	sim.server.SetResponseSize(sim.Limits.MinResponseSize, sim.Limits.MaxResponseSize, sim.seed)
	if sim.FIFO {
		config.CallsPerSecond = sim.Limits.CallsPerSecond
	}
	config.MaxInFlight = sim.Limits.MaxInFlight
}

// installFaults sets the server's fault hook. The number of faults is bounded, so that every seed terminates.
func (sim *simulation) installFaults(d randomSource) {
	faults, oneIn, pickFault := 4, 4, pickTransientFault
	if sim.Faults == noFaults {
		faults = 0
	}
	var from, until time.Duration
	var actionPrefix string
	if sim.Faults == allFaults {
		faults, oneIn, pickFault = pick(d, 3, 10, 30), pick(d, 2, 5), sim.pickSevereFault
		if d.oneIn(3) {
			from, actionPrefix = d.pickDuration(time.Second), pick(d, "", "Receive", "Delete", "Change", "Send")
			until = from + d.pickDuration(2*sim.Visibility)
			sim.logEvent("outage of %q calls from %v to %v", actionPrefix, from, until)
		}
	}
	sim.server.SetFault(func(c sqstest.Call) (f sqstest.Fault) {
		// A copy would restart its receive count, which identifies a delivery here. Package sqs simulates copies, so these messages
		// wait under their leases.
		if c.Queue == sim.in.Name() && strings.HasPrefix(c.Action, "Send") {
			return sqstest.Fault{Code: "AccessDenied"}
		}
		if now := sim.getElapsedTime(); from <= now && now < until && strings.HasPrefix(c.Action, actionPrefix) {
			sim.withLock(func() { sim.disturbAll(maxFaultTime) })
			return sqstest.Fault{Delay: sim.Visibility / 10, Err: sqstest.ErrDNS}
		}
		// A source that cannot read the redrive policy releases FIFO successors, even on their final receive.
		if sim.Model == attributedFailures && c.Action == "GetQueueAttributes" {
			return f
		}
		sim.mu.Lock()
		defer sim.mu.Unlock()
		if sim.consumeBudget(&faults, oneIn) {
			f = pickFault(sim.random, c)
			// A transient fault is retried before the lease expires, unless the visibility timeout is very short.
			if sim.Faults == transientFaults && sim.Visibility >= 10*time.Second {
				sim.delayAll(5 * time.Second)
			} else {
				sim.disturbAll(f.Delay + maxFaultTime)
			}
			sim.logEvent("%s on %s: %s", c.Action, c.Queue, describedFault(f))
			if sim.Faults == allFaults && strings.HasPrefix(c.Action, "ChangeMessageVisibility") {
				sim.markLateChanges(c)
			}
		}
		return f
	})
}

// markLateChanges marks the messages of a visibility change that may be rejected, repeated or delayed. A standard queue accepts
// a superseded handle, so the change can release a later delivery, whose consumer cannot detect that.
func (sim *simulation) markLateChanges(c sqstest.Call) {
	for _, entry := range c.Entries {
		if entry.Body != "" {
			m := sim.findMessage(entry.Body)
			m.mayLoseLease, m.mayBeReleasedLate = true, !sim.FIFO
		}
	}
}

// describedFault prints only the fields of a fault that are set.
type describedFault sqstest.Fault

func (f describedFault) String() string {
	var fields []string
	for field, value := range reflect.ValueOf(f).Fields() {
		if !value.IsZero() {
			fields = append(fields, fmt.Sprintf("%s=%+v", field.Name, value))
		}
	}
	return strings.Join(fields, " ")
}

func pickTransientFault(d randomSource, c sqstest.Call) sqstest.Fault {
	if len(c.Entries) == 0 || d.oneIn(3) {
		return pick(d, sqstest.Fault{Code: "InternalError"}, sqstest.Fault{Err: sqstest.ErrRefused}, sqstest.Fault{Err: sqstest.ErrDNS})
	}
	return failEntries(d, c, sqstest.EntryFault{Code: "InternalError"}, sqstest.EntryFault{Omit: true})
}

func (sim *simulation) pickSevereFault(d randomSource, c sqstest.Call) sqstest.Fault {
	switch d.IntN(9) {
	case 0:
		return sqstest.Fault{Code: pick(d, "ServiceUnavailable", "RequestThrottled", "AccessDenied", "ExpiredToken", "OverLimit", "KmsThrottled")}
	case 1:
		return sqstest.Fault{Delay: d.pickDuration(2 * sim.Visibility)}
	case 2:
		hold := make(chan struct{})
		time.AfterFunc(d.pickDuration(time.Second), func() { close(hold) })
		return pick(d, sqstest.Fault{Hold: hold}, sqstest.Fault{Hang: true})
	case 3, 4:
		return pick(d, sqstest.Fault{DropResponse: true}, sqstest.Fault{HalfBody: true}, sqstest.Fault{CorruptMD5: true})
	case 5, 6:
		switch {
		case len(c.Entries) == 0:
			return pick(d, sqstest.Fault{Empty: true}, sqstest.Fault{Limit: 1 + d.IntN(3)})
		case strings.HasPrefix(c.Action, "Send"):
			return failEntries(d, c, sqstest.EntryFault{Code: "InvalidMessageContents"})
		}
		return failEntries(d, c, sqstest.EntryFault{Code: "ReceiptHandleIsInvalid"}, sqstest.EntryFault{Code: "MessageNotInflight"})
	}
	return pickTransientFault(d, c)
}

func failEntries(d randomSource, c sqstest.Call, faults ...sqstest.EntryFault) sqstest.Fault {
	failed := map[int]sqstest.EntryFault{}
	for range 1 + d.IntN(3) {
		failed[d.IntN(len(c.Entries))] = pick(d, faults...)
	}
	return sqstest.Fault{Entries: failed}
}
