package failure

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Partial fails the members of a batch that it names by index.
type Partial struct{ Errors map[int]error }

// NewPartial returns a Partial of the non-nil entries of errs, or nil if there are none.
func NewPartial(errs map[int]error) error {
	errs = maps.Clone(errs)
	maps.DeleteFunc(errs, func(_ int, err error) bool { return err == nil })
	if len(errs) == 0 {
		return nil
	}
	return &Partial{errs}
}

// FindPartial returns the Partial that err is or wraps, or nil. A Partial that is joined with another error is
// ignored, because the other error may concern the whole batch.
func FindPartial(err error) *Partial {
	for ; err != nil; err = errors.Unwrap(err) {
		if partial, ok := err.(*Partial); ok { //nolint:errorlint // this function walks the error chain
			return partial
		}
	}
	return nil
}

// ListIndexes returns the indexes of the failed members in ascending order.
func (p *Partial) ListIndexes() []int { return slices.Sorted(maps.Keys(p.Errors)) }

// CheckIndexes returns an error if p names an index outside a batch of batchSize members.
func (p *Partial) CheckIndexes(batchSize int) error {
	for _, index := range p.ListIndexes() {
		if index < 0 || index >= batchSize {
			// The cause is formatted as text, so that its marks do not apply to the whole batch.
			return fmt.Errorf("stream.Partial names index %d in a batch of %d: %s", index, batchSize, p.Errors[index].Error())
		}
	}
	return nil
}

func (p *Partial) Error() string {
	first := p.ListIndexes()[0]
	return fmt.Sprintf("%d of the batch failed, first at index %d: %v", len(p.Errors), first, p.Errors[first])
}

// Unwrap returns the members' errors in index order.
func (p *Partial) Unwrap() []error {
	errs := make([]error, 0, len(p.Errors))
	for _, index := range p.ListIndexes() {
		errs = append(errs, p.Errors[index])
	}
	return errs
}

// DiscardsAllNamed reports whether err has a Partial, and marks every member that it names for discarding.
func DiscardsAllNamed(err error) bool {
	partial := FindPartial(err)
	return partial != nil && !slices.ContainsFunc(partial.Unwrap(), func(memberErr error) bool {
		memberErr = CopyOuterMarks(memberErr, err)
		return !Classify(memberErr).Discard && !DiscardsAllNamed(memberErr)
	})
}
