// Package apierror classifies the errors of a broker's API in terms that do not depend on the broker. Batching, leases and
// health reporting act on the class alone.
package apierror

import "errors"

// Kind tells the caller how to handle an error.
type Kind int

// The kinds of error. Only a transient error can be retried without a change.
const (
	Transient        Kind = iota + 1 // an outage, a timeout, throttling, a credentials failure or a corrupt response
	AccessDenied                     // an operator must fix a permission, credential or key
	QueueNotFound                    // the queue does not exist
	LeaseLost                        // the receipt is no longer valid
	InvalidRequest                   // the broker rejected a parameter or a message
	ChecksumMismatch                 // the broker stored a message, but its digest differs from that of the body sent
)

// Class describes one error.
type Class struct {
	Kind        Kind
	IsEntry     bool // one entry of a batch failed, and the call succeeded
	IsThrottled bool
	IsTimeout   bool
	IsTooLarge  bool // the request exceeds the server's limit on bytes
}

type classifier interface {
	error
	GetClass() Class
}

// Classify returns the class of the first error in err's chain that has a GetClass method, or the zero Class.
func Classify(err error) Class {
	if classified, ok := errors.AsType[classifier](err); ok {
		return classified.GetClass()
	}
	return Class{}
}

// GetKind returns the Kind of err's class.
func GetKind(err error) Kind { return Classify(err).Kind }

// Wrap returns an error with the text of err and the given class.
func Wrap(err error, class Class) error { return &classifiedError{err, class} }

type classifiedError struct {
	error
	class Class
}

func (e *classifiedError) GetClass() Class { return e.class }

func (e *classifiedError) Unwrap() error { return e.error }
