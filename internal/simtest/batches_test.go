package simtest_test

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// batchBranch is a branch whose items are batches. The embedded branch's Stream is not used.
type batchBranch struct {
	branch
	batches       stream.Stream[[]part]
	isTransformed bool // a stage follows the batch stage, so an index may no longer identify a member
}

// addBatch adds one of the batch stages.
func addBatch[T any](c *consumer, in stream.Stream[T], key func(T) int, listParts func(T) []part) stream.Stream[[]T] {
	d := c.graphRandom
	size, wait := pick(d, 1, 3, 10, 100), pick(d, 0, 0, 5*time.Millisecond, 50*time.Millisecond)
	// At a limit of one, a batch that holds a message always blocks the source, and must not wait for its timer.
	if limitIsOne := c.maxInFlight == 1; d.oneIn(20) || limitIsOne && d.oneIn(2) {
		if wait = 15 * time.Second; !limitIsOne {
			in = stages.Filter(in, func(T) bool {
				c.withLock(func() { c.delayAll(wait) })
				return true
			})
		}
	}
	kind := pick(d, "Batch", "Batch", "BatchBy", "BatchWeighted", "Aligned")
	c.describe("%s(%d, %v)", kind, size, wait)
	switch {
	case kind == "BatchBy":
		return stages.BatchBy(in, func(v T) int { c.injectCrash(kind, listParts(v)...); return key(v) }, size, wait)
	case kind == "BatchWeighted":
		return stages.BatchWeighted(in, func(v T) int { c.injectCrash(kind, listParts(v)...); return key(v) }, size, wait)
	case kind == "Aligned" && wait > 0:
		return stages.Batch(in, size, wait, stages.Aligned())
	}
	return stages.Batch(in, size, wait)
}

// addBatches adds a batch stage, and up to two operators on its batches.
func (c *consumer) addBatches(in branch) batchBranch {
	out := batchBranch{branch: in, batches: addBatch(c, in.Stream, c.pickKeyFunc(), func(p part) []part { return []part{p} })}
	for range pick(c.graphRandom, 0, 0, 1, 1, 2) {
		out = pick(c.graphRandom, c.addBatchMap, c.addBatchMap, c.addBatchVia, c.addBatchKeyLimit, c.addBatchTee)(out)
		out.isTransformed = true
	}
	return out
}

// pickBatchTransform returns a function that keeps its slice, copies it, or changes the index of each member.
func (c *consumer) pickBatchTransform() func([]part) []part {
	switch c.graphRandom.IntN(3) {
	case 0:
		c.describe("+copies")
		return slices.Clone
	case 1:
		c.describe("+reverses")
		return func(parts []part) []part {
			reversed := slices.Clone(parts)
			slices.Reverse(reversed)
			return reversed
		}
	}
	return func(parts []part) []part { return parts }
}

// addBatchMap adds a Map whose Partial error emits nothing, so the members that it does not name are not saved either.
func (c *consumer) addBatchMap(in batchBranch) batchBranch {
	s := c.newStage("BatchMap", in.monitors).addInterceptors()
	s.namesMembers, s.mayRepeat, c.mayRunAgain = true, true, true
	transform := c.pickBatchTransform()
	return batchBranch{branch: in.withStage(in.Stream, s.wrapCheck), batches: stages.Map(in.batches, func(ctx context.Context, parts []part) ([]part, error) {
		return transform(parts), s.processBatch(ctx, parts)
	}, s.opts...)}
}

// addBatchVia adds a Via that fails a batch only as a whole, because Done with a Partial would complete the others.
func (c *consumer) addBatchVia(in batchBranch) batchBranch {
	c.mayRunAgain = true
	s := c.newManualAckStage("BatchVia")
	return batchBranch{branch: in.withStage(in.Stream, s.wrapCheck), batches: addCarryingVia(s, in.batches, s.processParts, c.pickBatchTransform())}
}

func (c *consumer) addBatchKeyLimit(in batchBranch) batchBranch {
	getKey := func(parts []part) int { return parts[0].id % 2 }
	c.addKeyFunc(func(part) int { return 0 }) // any two messages can be in batches with one key
	if c.graphRandom.oneIn(2) {
		c.describe("BatchLimitBy(2)")
		in.batches = stages.LimitBy(in.batches, getKey, 2)
	} else {
		c.describe("BatchGroupBy")
		in.batches = ordering.GroupBy(in.batches, getKey)
	}
	return in
}

// addBatchTee ends one branch of a Tee in a sink, and returns the other.
func (c *consumer) addBatchTee(in batchBranch) batchBranch {
	c.describe("BatchTee {")
	a := batchBranch{branch: in.newBranch(), isTransformed: true}
	b := batchBranch{branch: in.newBranch()}
	a.batches, b.batches = stages.Tee(in.batches)
	joinTeeChecks(in.branch, &a.branch, &b.branch, identity)
	c.addSinkOfBatches(a)
	c.describe("}")
	return b
}

// processBatch is runCallback for a batch, with a body that names the failed members.
func (s *stage) processBatch(ctx context.Context, parts []part) error {
	return s.runCallback(ctx, parts, func() error {
		errs := map[int]error{}
		for i, p := range parts {
			errs[i] = s.processMember(ctx, p)
		}
		return stream.Partial(errs)
	})
}

// processMember processes one member of a batch, and returns its error.
func (s *stage) processMember(ctx context.Context, p part) error {
	err := s.injectMemberError(ctx, p)
	if err == nil {
		s.record(succeeded, p)
	}
	return err
}

func (c *consumer) addBatchAndFlatten(in branch) branch {
	out := c.addBatches(in)
	return addFlatten(c, out.branch, out.batches, identity)
}

func (c *consumer) addBatchSink(in branch) { c.addSinkOfBatches(c.addBatches(in)) }

func (c *consumer) addSinkOfBatches(in batchBranch) {
	if !c.graphRandom.oneIn(4) {
		s := c.newSink("BatchSink", in.branch)
		s.namesMembers, s.mayRepeat = true, s.mayRepeat || in.isTransformed
		stages.AckSink(in.batches, s.processBatch, s.opts...)
		return
	}
	s := c.newStage("Bisect", in.monitors)
	s.bisects, s.mayRepeat = true, s.mayRepeat || in.isTransformed
	*in.isComplete = s.addInterceptors().wrapCheck(alwaysComplete)
	stages.AckSink(in.batches, stages.Bisect(s.processParts), s.opts...)
}
