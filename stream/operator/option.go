package operator

import (
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
)

// Setting is an option of an operator's own, with values of type V. Declare one in a package-level variable.
type Setting[V any] engine.Setting[V]

// NewSetting returns a setting that errors call by name. validate may be nil. Run returns its error for an invalid value.
func NewSetting[V any](name string, validate func(V) error) *Setting[V] {
	return (*Setting[V])(engine.NewSetting(name, validate))
}

// NewOption returns the option that sets value.
func (s *Setting[V]) NewOption(value V) stream.Option {
	return (*engine.Setting[V])(s).NewOption(value)
}

// Get returns the last valid value among the stage's options, or fallback. A stage accepts an option by calling Get while
// the graph is built.
func (s *Setting[V]) Get(stage *Stage, fallback V) V {
	return (*engine.Setting[V])(s).Get(&stage.getKernel().Options, fallback)
}
