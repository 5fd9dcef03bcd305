// Package argument validates the arguments of constructors and options, with uniform error messages.
package argument

import (
	"fmt"
	"time"
)

// RequirePositive returns an error unless value is greater than zero.
func RequirePositive[N int | time.Duration](name string, value N) error {
	if value <= 0 {
		return fmt.Errorf("%s is %v: it must be greater than zero", name, value)
	}
	return nil
}

// RequireNonNegative returns an error if value is less than zero.
func RequireNonNegative[N int | time.Duration](name string, value N) error {
	if value < 0 {
		return fmt.Errorf("%s is %v: it must not be negative", name, value)
	}
	return nil
}

// RequireNonNil returns an error unless isPresent, which is the result of comparing the argument with nil.
func RequireNonNil(name string, isPresent bool) error {
	if !isPresent {
		return fmt.Errorf("%s is nil: pass a non-nil value", name)
	}
	return nil
}

// RequireValidKey returns key, and panics if no map could hold it.
func RequireValidKey[K comparable](key K) K {
	if key != key { //nolint:gocritic // true for NaN, and panics for an interface that holds a slice
		panic("the key is not equal to itself, as with NaN: return a comparable key")
	}
	return key
}
