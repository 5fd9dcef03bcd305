package batch

import (
	"cmp"
	"context"
	"slices"
)

// Call makes one request and records every entry's result in it. A returned error is the result of every entry. An
// error is retried if it is transient, by package apierror.
type Call[E, R any] func(ctx context.Context, request *Request[E, R]) error

// Request holds the entries of one call and their results. It is reused after the call returns.
type Request[E, R any] struct {
	Entries []E
	results []result[R]
}

type result[R any] struct {
	value R
	err   error
}

// SetResult records the result of the entry at index.
func (r *Request[E, R]) SetResult(index int, value R, err error) {
	r.results[index] = result[R]{value, err}
}

// reset replaces the request's entries, and clears its results.
func (r *Request[E, R]) reset(entries []entry[E]) {
	clear(r.Entries)
	clear(r.results)
	r.Entries, r.results = slices.Grow(r.Entries[:0], len(entries)), slices.Grow(r.results[:0], len(entries))[:len(entries)]
	for i := range entries {
		r.Entries = append(r.Entries, entries[i].value)
	}
}

func (r *Request[E, R]) getResult(index int, callErr error) (value R, err error) {
	if err = cmp.Or(callErr, r.results[index].err); err != nil {
		return value, err
	}
	return r.results[index].value, nil
}
