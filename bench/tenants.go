//go:build !baseline

package main

import (
	"context"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const tenantCount = 500

func init() { sqsPrograms["sluice FairBy"] = runFairConsumer }

func runFairConsumer(ctx context.Context, env *environment) error {
	p := stream.New()
	orders := stages.Map(sqs.Source(p, env.newClient(useDefaultPool), env.InputURLs[0]), sqs.JSON[order])
	orders = stages.FairBy(orders, func(o order) int { return hashID(o.ID, tenantCount) })
	stages.AckSink(orders, env.handleOrder, stream.Workers(env.workload.WorkerCount))
	return p.Run(ctx)
}
