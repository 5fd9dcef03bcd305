package simtest_test

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/stages"
)

func init() {
	operators = append(operators, (*consumer).addMapBatch, (*consumer).addBatchAndUnbatch)
}

func (c *consumer) addMapBatch(in branch) branch {
	size, wait := pick(c.graphRandom, 1, 3, 10, 100), pick(c.graphRandom, 0, 5*time.Millisecond, 50*time.Millisecond)
	s := c.newStage("MapBatch", in.monitors).addInterceptors()
	c.describe("+size(%d, %v)", size, wait)
	s.namesMembers = true
	return in.withStage(stages.MapBatch(in.Stream, size, wait, func(ctx context.Context, parts []part) ([]part, error) {
		return slices.Clone(parts), s.processBatch(ctx, parts)
	}, s.opts...), s.wrapCheck)
}

func (c *consumer) addBatchAndUnbatch(in branch) branch {
	out := c.addBatches(in)
	c.describe("Unbatch")
	return out.withStream(stages.Unbatch(out.batches))
}
