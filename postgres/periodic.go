package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/stream/operator"
)

// runPeriodically calls task when the pipeline starts, and again after each delay that it returns. When the pipeline has ended, a
// call in progress gets taskGracePeriod to finish, so that a pipeline that lasts for one invocation completes one too.
func runPeriodically(stage *operator.Stage, task func(context.Context) (delay time.Duration)) {
	const taskGracePeriod = 200 * time.Millisecond
	stage.RunService(func(ctx context.Context, settled <-chan struct{}) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var group sync.WaitGroup
		group.Go(func() {
			defer cancel()
			for ctx.Err() == nil {
				select {
				case <-time.After(task(ctx)):
				case <-settled:
					return
				case <-ctx.Done():
				}
			}
		})
		select {
		case <-settled:
			defer time.AfterFunc(taskGracePeriod, cancel).Stop()
		case <-ctx.Done():
		}
		group.Wait()
	})
}
