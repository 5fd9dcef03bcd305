package durable

import (
	"maps"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
)

// replicaState is the watermark of a replica that is not idle. It expires, so that a replica which has died keeps no window open.
type replicaState struct {
	Watermark int64 `json:"watermark"`
	ExpiresAt int64 `json:"expires_at"` // by the store's clock
}

// storeWatermark updates this replica's entry, and removes those that have expired. An idle stage changes nothing, and so its
// polls write nothing.
func (tx *transaction) storeWatermark() {
	now, watermark := tx.snapshot.Now, tx.GetWatermark()
	maps.DeleteFunc(tx.state.Replicas, func(_ string, replica replicaState) bool { return replica.ExpiresAt <= now })
	switch stored := tx.state.Replicas[tx.Replica]; {
	case watermark == eventtime.Idle:
		delete(tx.state.Replicas, tx.Replica)
	case watermark != stored.Watermark || stored.ExpiresAt-now < int64(LeaseDuration*2/3):
		if tx.state.Replicas == nil {
			tx.state.Replicas = map[string]replicaState{}
		}
		tx.state.Replicas[tx.Replica] = replicaState{watermark, now + int64(LeaseDuration)}
	}
}

// computeWatermark returns the minimum over the replicas. If all are idle, it follows the store's clock.
func (tx *transaction) computeWatermark() int64 {
	if len(tx.state.Replicas) == 0 {
		return tx.snapshot.Now - int64(tx.IdleTimeout)
	}
	watermark := tx.snapshot.Now
	for _, replica := range tx.state.Replicas {
		watermark = min(watermark, replica.Watermark)
	}
	return watermark
}
