package extension

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// LogSlow returns an interceptor that logs each callback that takes longer than threshold.
func LogSlow(threshold time.Duration) stream.Interceptor {
	return operator.NewInterceptor(operator.Policy{Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		if threshold <= 0 {
			return nil, fmt.Errorf("LogSlow: threshold is %v: it must be greater than zero", threshold)
		}
		return func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
			start := time.Now()
			err := next(ctx)
			if elapsed := time.Since(start); elapsed > threshold {
				stage.GetLogger().Warn("slow callback", "elapsed", elapsed, "messages", operator.GetCall(ctx).CountMessages())
			}
			return err
		}, nil
	}})
}
