package failure

import (
	"errors"
	"fmt"

	"github.com/sourcegraph/conc/panics"
)

// panicError is a callback's panic or runtime.Goexit. It does not wrap the panic's value, so that a panic with a
// marked error cannot discard an item.
type panicError struct {
	description string
	stack       []byte
}

func (e *panicError) Error() string { return e.description }

// NewPanicError converts the result of recover, in a function that did not return, to an error with a stack trace.
func NewPanicError(recovered any) error {
	err := &panicError{description: "the callback called runtime.Goexit", stack: panics.NewRecovered(1, recovered).Stack}
	if recovered != nil {
		err.description = fmt.Sprintf("panic: %v", recovered)
	}
	return err
}

// CatchPanic calls f, and returns its error or its panic.
func CatchPanic(f func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = NewPanicError(recovered)
		}
	}()
	return f()
}

// BuildLogAttrs returns the log attributes for err: its text, and the stack trace if it is a panic.
func BuildLogAttrs(err error) []any {
	if panicErr, ok := errors.AsType[*panicError](err); ok {
		return []any{"error", err.Error(), "stack", string(panicErr.stack)}
	}
	return []any{"error", err.Error()}
}
