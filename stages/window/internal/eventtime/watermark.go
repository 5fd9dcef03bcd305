package eventtime

import "time"

const (
	// SampleInterval is the shortest time over which a watermark samples its inputs, unless the sample fills first.
	SampleInterval = 500 * time.Millisecond
	// IdleTimeout is how long an input must have been empty before the wall clock closes its windows.
	IdleTimeout = 2 * time.Second

	// baseStallTimeout and maxStallTimeout bound how long old timestamps can delay newer windows.
	baseStallTimeout = 10 * time.Second
	maxStallTimeout  = time.Hour
)

// Inputs is a set of a stage's inputs, one bit for each.
type Inputs uint8

// Watermark estimates the event time up to which inputs are complete. The zero value is ready to use.
//
// The estimate is the minimum timestamp of a sample of consecutive inputs. It therefore stays low during an
// unordered backlog, and it can decrease, which lets the window of a late input collect other late inputs.
//
// A producer with a wrong clock could keep that minimum low forever. So the watermark also records a checkpoint, the
// maximum timestamp at some moment, and returns it once if the minimum has not reached it within a timeout. While
// most inputs are older than the checkpoint, as in a backlog, the timeout doubles, so that the total work of revising
// the windows that closed too early stays linear in the input.
//
// The fields are exported because a store keeps them, for all replicas together.
type Watermark struct {
	SampleStart  int64  `json:"sample_start"` // on the wall clock
	SampleSize   int    `json:"sample_size"`
	SampleInputs Inputs `json:"sample_inputs"`
	SampleMin    int64  `json:"sample_min"`
	LastInputAt  int64  `json:"last_input_at"` // on the wall clock
	Max          int64  `json:"max"`

	Checkpoint   int64 `json:"checkpoint"`
	CheckpointAt int64 `json:"checkpoint_at"` // on the wall clock; 0 before the first input
	NewerExcess  int64 `json:"newer_excess"`  // the inputs since then that reached Checkpoint, less the others
	StallTimeout int64 `json:"stall_timeout"`
}

// Observe records that input delivered eventTime when the wall clock was now. weight is added to SampleSize.
func (w *Watermark) Observe(input Inputs, eventTime, now int64, weight int) {
	if w.SampleSize == 0 {
		w.SampleStart, w.SampleMin = now, eventTime
		if w.CheckpointAt == 0 {
			w.Max = eventTime
			w.setCheckpoint(now, int64(baseStallTimeout))
		}
	}
	w.SampleSize += weight
	w.SampleInputs |= input
	w.SampleMin, w.Max, w.LastInputAt = min(w.SampleMin, eventTime), max(w.Max, eventTime), now
	if eventTime >= w.Checkpoint {
		w.NewerExcess++
	} else {
		w.NewerExcess--
	}
}

// Advance returns a new estimate, if there is one. It is never later than now.
//
// activeInputs are the inputs that have neither ended nor been empty for [IdleTimeout]; a sample is complete only
// when it has a timestamp from each of them. isFull ends the sample before [SampleInterval] has passed.
func (w *Watermark) Advance(now int64, activeInputs Inputs, isFull bool) (watermark int64, ok bool) {
	if activeInputs == 0 && now-w.LastInputAt >= int64(IdleTimeout) {
		w.SampleSize, w.SampleInputs, w.CheckpointAt = 0, 0, 0
		return now - int64(IdleTimeout), true
	}
	if w.SampleSize == 0 || activeInputs&^w.SampleInputs != 0 || !isFull && now-w.SampleStart < int64(SampleInterval) {
		return 0, false
	}
	w.SampleSize, w.SampleInputs = 0, 0
	watermark = w.SampleMin
	if watermark >= w.Checkpoint {
		w.setCheckpoint(now, int64(baseStallTimeout))
	} else if now-w.CheckpointAt >= w.StallTimeout {
		watermark = w.Checkpoint
		timeout := int64(baseStallTimeout)
		if w.NewerExcess <= 0 {
			timeout = min(2*w.StallTimeout, int64(maxStallTimeout))
		}
		w.setCheckpoint(now, timeout)
	}
	return min(watermark, now), true
}

// setCheckpoint caps the checkpoint at now, so that one timestamp in the future does not make all others look old.
func (w *Watermark) setCheckpoint(now, timeout int64) {
	w.Checkpoint, w.CheckpointAt, w.NewerExcess, w.StallTimeout = min(w.Max, now), now, 0, timeout
}
