package simtest_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// teeBranch is the state of one output of a Tee.
type teeBranch struct {
	isCanceled bool // a Take on the branch has finished
}

// newBranch returns a branch that continues l, with a completion check of its own and no stream yet.
func (l branch) newBranch() branch {
	l.Stream, l.isComplete = stream.Stream[part]{}, new(completionCheck)
	return l
}

// addFork splits a branch in two, by Tee or by Route.
func (c *consumer) addFork(in branch) (a, b branch) {
	a, b = in.newBranch(), in.newBranch()
	if c.graphRandom.oneIn(2) {
		c.describe("Route")
		even := func(p part) bool { return p.id%2 == 0 }
		branches, rest := stages.Route(in.Stream, func(p part) bool { c.injectCrash("Route", p); return even(p) }, []bool{true})
		a.Stream, b.Stream = branches[true], rest
		*in.isComplete = func(p part) bool { return even(p) && (*a.isComplete)(p) || !even(p) && (*b.isComplete)(p) }
		return a, b
	}
	name := fmt.Sprint("Tee", len(c.graph))
	c.describe("%s", name)
	a.Stream, b.Stream = stages.Tee(in.Stream)
	b.Stream = stages.Map(b.Stream, func(_ context.Context, p part) (part, error) { return p.child(name, 1), nil })
	joinTeeChecks(in, &a, &b, func(p part) part { return p.child(name, 1) })
	return a, b
}

// joinTeeChecks makes a part of in complete when both branches are. After a Take on one branch has finished, the other
// branch suffices. toPartOfB returns the part as b sees it.
func joinTeeChecks(in branch, a, b *branch, toPartOfB func(part) part) {
	teeA, teeB, checkA, checkB := &teeBranch{}, &teeBranch{}, a.isComplete, b.isComplete
	a.teeBranches, b.teeBranches = append(slices.Clip(in.teeBranches), teeA), append(slices.Clip(in.teeBranches), teeB)
	*in.isComplete = func(p part) bool {
		if (*checkA)(p) {
			return teeB.isCanceled || (*checkB)(toPartOfB(p))
		}
		return teeA.isCanceled && (*checkB)(toPartOfB(p))
	}
}

func (c *consumer) addDiamond(in branch) branch {
	a, b := c.addFork(in)
	forkDepth := len(a.teeBranches)
	c.describe("{")
	a = c.addOperators(a, c.graphRandom.IntN(3))
	c.describe("|")
	b = c.addOperators(b, c.graphRandom.IntN(3))
	out := in.newBranch()
	// A branch that contains a BatchTee feeds a sink of its own, so a later Take cancels only one side of that BatchTee. If the other
	// branch has none, the Take cancels it whole. If neither has one, the Take cancels the fork itself.
	canceledInA, canceledInB := a.teeBranches[forkDepth:], b.teeBranches[forkDepth:]
	if len(canceledInA) == 0 && len(canceledInB) > 0 {
		canceledInA = a.teeBranches[len(in.teeBranches):]
	} else if len(canceledInB) == 0 && len(canceledInA) > 0 {
		canceledInB = b.teeBranches[len(in.teeBranches):]
	}
	out.teeBranches = slices.Concat(in.teeBranches, canceledInA, canceledInB)
	*a.isComplete = func(p part) bool { return (*out.isComplete)(p) }
	*b.isComplete = *a.isComplete
	if c.graphRandom.oneIn(3) {
		c.describe("} MergeWeighted")
		out.Stream = stages.MergeWeighted([]stream.Stream[part]{a.Stream, b.Stream}, []int{1, 4})
	} else {
		c.describe("} Merge")
		out.Stream = stages.Merge(a.Stream, b.Stream)
	}
	return out
}

func (c *consumer) addTwoSinks(in branch) {
	a, b := c.addFork(in)
	c.describe("{")
	if c.graphRandom.oneIn(3) {
		a = c.addTake(a)
	}
	c.addSink(a)
	c.describe("|")
	c.addSink(b)
	c.describe("}")
}

// addTake counts the items before the Take, so that it knows the earliest time at which the Take can finish.
func (c *consumer) addTake(in branch) branch {
	if !c.willStop {
		return in
	}
	n := c.graphRandom.IntN(c.Messages + 1)
	c.describe("Take(%d)", n)
	c.mayReleaseFinal, c.takeCounts = true, append(c.takeCounts, n)
	finish := func() {
		c.recordDrainStart()
		c.withLock(func() {
			for _, tee := range in.teeBranches {
				tee.isCanceled = true
			}
		})
	}
	if n == 0 {
		c.beforeRun = append(c.beforeRun, finish)
	}
	itemCount := 0
	counted := stages.Filter(in.Stream, func(part) bool {
		if itemCount++; itemCount == n {
			finish()
		}
		return true
	})
	return in.withStream(stages.Take(counted, n))
}
