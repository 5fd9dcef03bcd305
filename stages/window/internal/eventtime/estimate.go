package eventtime

import (
	"math"
	"time"
)

const (
	// SampleInterval is the shortest time over which timestamps are sampled, unless the sample fills first.
	SampleInterval = 500 * time.Millisecond

	// baseStallTimeout and maxStallTimeout bound how long old timestamps can delay newer windows.
	baseStallTimeout = 10 * time.Second
	maxStallTimeout  = time.Hour
)

// The watermarks that are not times.
const (
	// Unknown keeps every window open.
	Unknown int64 = math.MinInt64
	// Idle keeps no window open.
	Idle int64 = math.MaxInt64
)

// estimator estimates the event time up to which one sequence of inputs is complete. The zero value is ready to use.
//
// The estimate is the minimum timestamp of a sample of consecutive inputs. It therefore stays low during an
// unordered backlog, and it can decrease, which lets the window of a late input collect other late inputs.
//
// A producer with a wrong clock could keep that minimum low forever. So the estimator also records a checkpoint, the
// maximum timestamp at some moment. If the minimum has not reached it within a timeout, it is the estimate until the
// stage's watermark has reached it once. While most inputs are older than the checkpoint, as in a backlog, the timeout
// doubles, so that the total work of revising the windows that closed too early stays linear in the input.
type estimator struct {
	sampleStart int64 // on the wall clock
	sampleMin   int64
	maxTime     int64
	isSampling  bool

	lastMin   int64 // of the last complete sample
	lag       int64 // how old lastMin was when its sample began
	hasSample bool

	checkpoint   int64
	checkpointAt int64 // on the wall clock; 0 before the first input
	newerExcess  int64 // the inputs since then that reached checkpoint, less the others
	stallTimeout int64
	overdue      int64 // a checkpoint whose timeout has passed
	hasOverdue   bool
}

func (e *estimator) startSample(eventTime, now int64) {
	e.sampleStart, e.sampleMin, e.isSampling = now, eventTime, true
	if e.checkpointAt == 0 {
		e.maxTime = eventTime
		e.setCheckpoint(now, int64(baseStallTimeout))
	}
}

func (e *estimator) addToSample(eventTime int64) {
	e.sampleMin, e.maxTime = min(e.sampleMin, eventTime), max(e.maxTime, eventTime)
	if eventTime >= e.checkpoint {
		e.newerExcess++
	} else {
		e.newerExcess--
	}
}

// advance ends the sample if it is due, and returns the estimate, or Unknown.
func (e *estimator) advance(tick *Tick) int64 {
	e.hasOverdue = e.hasOverdue && tick.Reached < e.overdue
	if e.isSampling && (tick.IsSampleFull || tick.Now-e.sampleStart >= int64(SampleInterval)) {
		e.endSample(tick.Now)
	}
	estimate := Unknown
	if e.hasSample {
		if estimate = e.lastMin; e.isSampling {
			estimate = min(estimate, e.sampleMin)
		}
	}
	if e.hasOverdue {
		estimate = max(estimate, e.overdue)
	}
	return min(estimate, tick.Now)
}

func (e *estimator) endSample(now int64) {
	e.lastMin, e.lag, e.hasSample, e.isSampling = e.sampleMin, max(e.sampleStart-e.sampleMin, 0), true, false
	if e.sampleMin >= e.checkpoint {
		e.setCheckpoint(now, int64(baseStallTimeout))
	} else if now-e.checkpointAt >= e.stallTimeout {
		e.overdue, e.hasOverdue = e.checkpoint, true
		timeout := int64(baseStallTimeout)
		if e.newerExcess <= 0 {
			timeout = min(2*e.stallTimeout, int64(maxStallTimeout))
		}
		e.setCheckpoint(now, timeout)
	}
}

// setCheckpoint caps the checkpoint at now, so that one timestamp in the future does not make all others look old.
func (e *estimator) setCheckpoint(now, timeout int64) {
	e.checkpoint, e.checkpointAt, e.newerExcess, e.stallTimeout = min(e.maxTime, now), now, 0, timeout
}
