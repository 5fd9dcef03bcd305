package stages

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// maxRetryBackoff caps the growth of Retry's delays.
const maxRetryBackoff = time.Minute

// newValidatedInterceptor returns interceptor, or one that makes Run fail if any of errs is not nil.
func newValidatedInterceptor(handlesAllFailures bool, interceptor stream.Interceptor, errs ...error) stream.Interceptor {
	return operator.NewInterceptor(operator.Policy{
		Attach:             func(*operator.Stage) (stream.Interceptor, error) { return interceptor, errors.Join(errs...) },
		HandlesAllFailures: handlesAllFailures,
	})
}

// OnError returns an interceptor that lets handle decide what a failure means. handle returns nil to discard the item, or an error,
// with any marks, to have it retried. It is not called for work that a stop or a lost lease cut short.
//
// handle is called only for a message's own failure, with a context that references that message. For a [stream.Partial] it is called
// for each failed member. A batch of several messages that fails whole is first retried in smaller batches, until one fails alone. A
// batch of local items cannot be retried, so handle decides for all its members at once.
//
// Given to [stream.New], it also covers failures outside callbacks, such as an error that is passed to [stream.Item.Done].
func OnError(handle func(ctx context.Context, info stream.Info, err error) error) stream.Interceptor {
	return newValidatedInterceptor(true, func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
		if err := next(ctx); err != nil {
			return operator.HandleOwnFailures(ctx, err, func(ctx context.Context, err error) error { return handle(ctx, info, err) })
		}
		return nil
	}, argument.RequireNonNil("OnError's function", handle != nil))
}

// DeadLetter returns an interceptor that passes a message which has failed for good to store, and acknowledges it once store has
// returned nil. T is the type that the message's source emits, such as sqs.Message. Messages of other types are left alone,
// and Run rejects a type that no source emits.
//
// A message has failed for good if its own failure is [stream.Permanent], or comes on the given attempt or a later one. If store fails,
// the message is retried as usual. Calls of store may be concurrent. Given to [stream.New], the interceptor covers every stage.
// sqs.DeadLetter and kafka.DeadLetter are this for a queue and for a topic.
func DeadLetter[T any](attempts int, store func(ctx context.Context, message T, stageName string, cause error) error) stream.Interceptor {
	target := broker.DeadLetterTarget[T]{Attempts: attempts, Send: func(ctx context.Context, message *broker.Message[T], stageName string, cause error) error {
		return store(ctx, message.Value, stageName, cause)
	}}
	return operator.NewInterceptor(operator.Policy{HandlesAllFailures: true, Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		return target.Attach(stage),
			errors.Join(argument.RequirePositive("DeadLetter's attempts", attempts), argument.RequireNonNil("DeadLetter's function", store != nil))
	}})
}

// Retry returns an interceptor that runs a failed callback again in place, up to attempts times in all, so that its key keeps its order
// and its receive count is not incremented. The delays start near initialDelay and double, with jitter, up to a minute. The item keeps
// its worker and its lease meanwhile.
//
// It does not retry an error that is marked, or a FlatMap that has emitted. Of a batch, it retries only the failed members that are
// neither permanent nor discarded. A drain ends the retries of a message, which then fails.
func Retry(attempts int, initialDelay time.Duration) stream.Interceptor {
	policy := backoff.Policy{Base: initialDelay, Max: max(initialDelay, maxRetryBackoff)}
	return newValidatedInterceptor(false, func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		for attempt := 1; ; attempt++ {
			err := next(ctx)
			if err == nil || attempt == attempts || !canRetry(ctx, err) || operator.Await(ctx, nil, time.After(policy.ComputeDelay(attempt))) != nil {
				return err
			}
		}
	}, argument.RequirePositive("Retry's attempts", attempts), argument.RequireNonNegative("Retry's initialDelay", initialDelay))
}

func canRetry(ctx context.Context, err error) bool {
	class, call := failure.Classify(err), operator.GetCall(ctx)
	isMarked := class.Discard || class.Permanent || class.Fatal || class.Delayed
	return !isMarked && ctx.Err() == nil && !call.IsInterrupted(err) && call.CanRepeat()
}

// Timeout returns an interceptor that cancels a callback's context after timeout. It still waits for the callback to return, so that no
// work continues unseen, and a callback that returns nil has succeeded however late.
func Timeout(timeout time.Duration) stream.Interceptor {
	return newValidatedInterceptor(false, func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err := next(limited)
		if errors.Is(err, context.DeadlineExceeded) && limited.Err() != nil {
			return fmt.Errorf("timed out after %v: %w", timeout, err)
		}
		return err
	}, argument.RequirePositive("Timeout's duration", timeout))
}
