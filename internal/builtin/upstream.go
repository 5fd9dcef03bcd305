package builtin

import (
	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream/operator"
)

// UpstreamSource is a source whose items can reach an input. An operator that works in event time uses it to tell why no item
// of that source arrives.
type UpstreamSource struct{ kernel *engine.UpstreamSource }

// ListSources returns the sources whose items can reach the input.
func ListSources[T any](in *operator.Input[T]) (sources []UpstreamSource) {
	for _, source := range engine.ListUpstreamSources((*engine.Reader[T])(in)) {
		sources = append(sources, UpstreamSource{source})
	}
	return sources
}

// IsOriginOf reports whether handle's item is derived from one item of the source, and from nothing else.
func (u UpstreamSource) IsOriginOf(handle operator.Handle) bool {
	if message := ack.GetOrigin(handle).Message; message != nil {
		return delivery.FromHandle(message).GetSource().Stage == u.kernel.Stage
	}
	return u.kernel.IsLocalOrigin(handle)
}

// GetKind returns the source's default name, such as "FromSlice".
func (u UpstreamSource) GetKind() string { return u.kernel.Stage.Kind }

// IsSlice reports whether the source had all its values when it was built.
func (u UpstreamSource) IsSlice() bool { return u.kernel.IsSlice() }

// HasEnded reports whether the source has ended, and its items have left the stages that no other source feeds.
func (u UpstreamSource) HasEnded() bool { return u.kernel.HasEnded() }

// IsBlocked reports whether the source is paused, or whether it or a stage between it and the input cannot work. It runs their
// health checks.
func (u UpstreamSource) IsBlocked() bool { return u.kernel.IsBlocked() }

// GetBacklogFunc returns the function that the source passed to broker.Source.SetPartitioned, or nil.
func (u UpstreamSource) GetBacklogFunc() func() map[string]int64 {
	return u.kernel.Stage.Source.ListBacklog
}

// ReleaseKey starts the next record of a Kafka key before handle is settled, and reports whether one was queued. The caller
// then keeps their order itself. handle must be the only item of its message: see [operator.Properties].CardinalityChanged. For any
// broker that redelivers, it does nothing.
func ReleaseKey(handle operator.Handle) (hasSuccessor bool) {
	message := ack.GetOrigin(handle).Message
	return message != nil && delivery.FromHandle(message).ReleaseKey()
}
