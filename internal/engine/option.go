package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/argument"
)

// Info tells an interceptor where it runs.
type Info struct {
	Pipeline string
	Stage    string
}

// Interceptor wraps a stage's callback.
type Interceptor func(ctx context.Context, info Info, next func(context.Context) error) error

// Option is a value for one [Setting]. The zero value sets nothing.
type Option struct {
	key   *settingKey
	value any
	err   error
}

type settingKey struct {
	name           string
	isPipelineOnly bool
}

// Setting is one kind of option, with values of type V.
type Setting[V any] struct {
	key      settingKey
	validate func(V) error
}

// NewSetting returns a setting that users know by name. validate may be nil.
func NewSetting[V any](name string, validate func(V) error) *Setting[V] {
	return &Setting[V]{key: settingKey{name: name}, validate: validate}
}

func newPipelineSetting[V any](name string, validate func(V) error) *Setting[V] {
	return &Setting[V]{key: settingKey{name, true}, validate: validate}
}

// NewOption returns the option that sets value.
func (s *Setting[V]) NewOption(value V) Option {
	option := Option{key: &s.key, value: value}
	if s.validate != nil {
		option.err = s.validate(value)
	}
	return option
}

// Get returns the last valid value in options, or fallback.
func (s *Setting[V]) Get(options *OptionSet, fallback V) V {
	s.visit(options, func(value V) { fallback = value })
	return fallback
}

func (s *Setting[V]) visit(options *OptionSet, visitor func(V)) {
	for i := range options.entries {
		if entry := &options.entries[i]; entry.key == &s.key {
			if entry.isRead = true; entry.err == nil {
				value, _ := entry.value.(V)
				visitor(value)
			}
		}
	}
}

// OptionSet is the options of one stage or pipeline. An option that is never read has no effect, which is an error.
type OptionSet struct{ entries []optionEntry }

type optionEntry struct {
	Option
	isRead bool
}

func newOptionSet(options []Option) (set OptionSet) {
	for _, option := range options {
		if option.key != nil {
			set.entries = append(set.entries, optionEntry{Option: option})
		}
	}
	return set
}

// TakeUnread removes the options that have not been read, and returns them.
func (o *OptionSet) TakeUnread() (unread []Option) {
	o.entries = slices.DeleteFunc(o.entries, func(entry optionEntry) bool {
		if !entry.isRead {
			unread = append(unread, entry.Option)
		}
		return !entry.isRead
	})
	return unread
}

// ListInterceptors returns the interceptors of all Intercept options, outermost first.
func (o *OptionSet) ListInterceptors() (all []Interceptor) {
	InterceptSetting.visit(o, func(interceptors []Interceptor) { all = append(all, interceptors...) })
	return all
}

func (o *OptionSet) listErrors() (errs []error) {
	for _, entry := range o.entries {
		switch {
		case !entry.isRead && entry.key.isPipelineOnly:
			errs = append(errs, fmt.Errorf("option %s has no effect here: pass it to stream.New", entry.key.name))
		case !entry.isRead:
			errs = append(errs, fmt.Errorf("option %s has no effect here: remove it", entry.key.name))
		case entry.err != nil:
			errs = append(errs, fmt.Errorf("option %s: %w", entry.key.name, entry.err))
		}
	}
	return errs
}

// The settings behind the options of package stream.
var (
	NameSetting = NewSetting("Name", func(name string) error {
		if name == "" {
			return errors.New("name is empty: pass a non-empty name, or remove the option")
		}
		return nil
	})
	LoggerSetting = newPipelineSetting("Logger", func(logger *slog.Logger) error {
		if logger == nil {
			return errors.New("logger is nil: to log nothing, use slog.DiscardHandler")
		}
		return nil
	})
	InterceptSetting = NewSetting("Intercept", func(interceptors []Interceptor) error {
		return argument.RequireNonNil("interceptor", !slices.ContainsFunc(interceptors, func(i Interceptor) bool { return i == nil }))
	})
	RedeliverSetting = NewSetting("Redeliver", func(backoff func(attempt int) time.Duration) error {
		return argument.RequireNonNil("backoff", backoff != nil)
	})
	DrainTimeoutSetting       = newPipelineSetting("DrainTimeout", func(timeout time.Duration) error { return argument.RequireNonNegative("timeout", timeout) })
	NoOutageProtectionSetting = newPipelineSetting[bool]("NoOutageProtection", nil)
	// SuspensionBoundSetting lets a simulation reach the bound on suspended messages.
	SuspensionBoundSetting = newPipelineSetting("SuspensionBound", requirePositive[int]("message count"))
	WorkersSetting         = NewSetting("Workers", requirePositive[int]("worker count"))
	BestEffortSetting      = NewSetting[bool]("BestEffort", nil)
	ParkingSetting         = NewSetting("Parking", requirePositive[int]("capacity"))
	OverflowSetting        = NewSetting("Overflow", requirePositive[time.Duration]("delay"))
)

func requirePositive[N int | time.Duration](name string) func(N) error {
	return func(value N) error { return argument.RequirePositive(name, value) }
}
