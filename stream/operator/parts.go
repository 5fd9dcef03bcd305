package operator

import "github.com/sluice/sluice/internal/ack"

// AddParts lets a handle that [Split] has returned be used partCount more times. One of its parts must still be unsettled.
// Unlike a second Split it allocates nothing, so it suits an item that is divided again and again.
func AddParts(handle Handle, partCount int) {
	for range partCount {
		ack.AddPart(handle)
	}
}
