package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/ack"
)

// UpstreamSource is one source, as seen from an input that its items can reach. Package operator documents the methods.
type UpstreamSource struct {
	Stage *Stage
	// path is the source and the stages between it and the input. exclusivePath is those that no other source feeds.
	path, exclusivePath []*Stage
}

// ListUpstreamSources returns the sources whose items can reach reader.
func ListUpstreamSources[T any](reader *Reader[T]) (sources []*UpstreamSource) {
	upstream := append(ListUpstream(reader.edge.writer), reader.edge.writer)
	for _, stage := range upstream {
		if stage.Source != nil {
			path := slices.DeleteFunc(append(ListDownstream(stage), stage), func(s *Stage) bool { return !slices.Contains(upstream, s) })
			sources = append(sources, &UpstreamSource{Stage: stage, path: path})
		}
	}
	sourceCounts := map[*Stage]int{}
	for _, source := range sources {
		for _, stage := range source.path {
			sourceCounts[stage]++
		}
	}
	for _, source := range sources {
		source.exclusivePath = slices.DeleteFunc(slices.Clone(source.path), func(s *Stage) bool { return sourceCounts[s] > 1 })
	}
	return sources
}

// IsSlice reports whether the source had all its values when it was built.
func (u *UpstreamSource) IsSlice() bool { return u.Stage.Source.isReplayable }

// IsLocalOrigin reports whether handle is that of the source's local items.
func (u *UpstreamSource) IsLocalOrigin(handle ack.Handle) bool {
	return u.Stage.Source.localHandle != nil && ack.IsFromLocal(handle, u.Stage.Source.localHandle)
}

// HasEnded reports whether the source has exited, with the stages that only it feeds.
func (u *UpstreamSource) HasEnded() bool { return HaveExited(u.exclusivePath) }

// HaveExited reports whether all of stages have ended.
func HaveExited(stages []*Stage) bool {
	return !slices.ContainsFunc(stages, func(stage *Stage) bool {
		_, hasExited := stage.Activity.getState()
		return !hasExited
	})
}

// IsBlocked reports whether the source is paused, or a stage of its path cannot work.
func (u *UpstreamSource) IsBlocked() bool {
	return u.Stage.Source.IsPaused() || slices.ContainsFunc(u.path, func(stage *Stage) bool { return takeStageSnapshot(stage, false).Trouble != "" })
}
