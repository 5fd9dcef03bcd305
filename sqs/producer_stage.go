package sqs

import (
	"context"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/operator"
)

// bindToStage gives p the lifetime of the stage's pipeline. It looks the queue up when the pipeline starts, so that a
// wrong name ends the run before the first send, and it closes p when the pipeline ends.
func (p *Producer) bindToStage(stage *operator.Stage) {
	stage.RunService(func(ctx context.Context, settled <-chan struct{}) {
		ctx, cancel := context.WithCancel(ctx)
		var lookup sync.WaitGroup
		lookup.Go(func() {
			if _, err := p.queue.GetAttributes(ctx, types.QueueAttributeNameMaximumMessageSize); sqsapi.GetKind(err) == sqsapi.QueueNotFound {
				stage.DrainWithError(err)
			}
		})
		<-settled
		cancel()
		lookup.Wait()
		_ = p.Close(ctx) // returns at once: the items of the messages that it still holds have already been released
	})
}
