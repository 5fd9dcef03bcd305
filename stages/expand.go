package stages

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Expand walks the tree below each item, as for a directory or a crawler. It calls fn on the item, emits the result, and does the
// same for each of the children that fn returns. In a graph with cycles, fn must omit the children that it has seen.
//
// Workers and interceptors apply to each call, and all workers share one tree. A result is emitted before those of its children,
// and otherwise in no defined order. Children wait on a stack without a limit, so Expand cannot deadlock. It takes the newest
// first, and reads another item only when the stack is empty.
//
// The input is settled when its whole tree and all results are, and is done only if all of them are. A drain releases the waiting
// children, unless their source cannot provide the item again, as a channel cannot. A failure that ends the run also leaves the trees of
// earlier items unfinished.
func Expand[A, B any](in stream.Stream[A], fn func(context.Context, A) (result B, children []A, err error), opts ...stream.Option) stream.Stream[B] {
	type expansion struct {
		result   B
		children []A
	}
	stack, opts := newNodeStack(in, opts)
	stage, input := operator.NewStage(stack.output.GetStream(), operator.Spec{Kind: "Expand", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	expandNode := func(ctx context.Context, n node[A]) (e expansion, err error) {
		e.result, e.children, err = fn(ctx, n.value)
		return e, err
	}
	operator.RunWorkers(stage, input, func(input *operator.Input[node[A]]) {
		for item := input.Next(); item != nil; item = input.Next() {
			if e, ok := operator.Map(stage, item, expandNode); ok {
				tree := item.Value.tree
				operator.AddParts(tree, 1+len(e.children))
				output.Emit(operator.Item[B]{Value: e.result, Handle: tree})
				stack.pushChildren(tree, e.children)
				stage.Finish(item.Handle, nil)
			}
		}
	})
	return output.GetStream()
}

// node is a value to expand. It holds one part of tree, the handle that all nodes and results of one input share.
type node[A any] struct {
	value A
	tree  operator.Handle
}

// nodeStack is the stage before Expand's workers. It blocks on them and they never block on it, so the cycle cannot deadlock.
type nodeStack[A any] struct {
	stage  *operator.Stage
	input  *operator.Input[A]
	output *operator.Output[node[A]]

	mu          sync.Mutex
	nodes       []node[A]
	activeCount int  // emitted nodes that are not settled, and so may still have children
	isClosed    bool // by a hard stop
}

// newNodeStack also returns the options that it does not take.
func newNodeStack[A any](in stream.Stream[A], opts []stream.Option) (*nodeStack[A], []stream.Option) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "ExpandStack", Options: opts, IsAuxiliary: true})
	s := &nodeStack[A]{stage: stage, input: input, output: operator.AddOutput[node[A]](stage)}
	s.output.Properties.CardinalityChanged = true
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		s.mu.Lock()
		defer s.mu.Unlock()
		snapshot.Holding = len(s.nodes)
	})
	stage.Run(s.run)
	return s, stage.TakeUnreadOptions()
}

func (s *nodeStack[A]) run() {
	onSettle := func(stream.Status) {
		if s.addActive(-1) == 0 {
			s.stage.Wake()
		}
	}
	emitNode := func(n node[A]) {
		s.addActive(+1)
		s.output.Emit(operator.Item[node[A]]{Value: n, Handle: operator.Watch(n.tree, false, onSettle)})
	}
	for {
		child, hasChild, isFinished := s.popChild()
		if hasChild {
			if s.stage.IsHalted() || s.stage.IsDraining() && operator.GetOrigin(child.tree).CanRequeue {
				s.stage.Release(child.tree)
			} else {
				emitNode(child)
			}
		} else if item := s.input.Poll(); item != nil {
			emitNode(node[A]{item.Value, operator.Split(item.Handle, 1)})
		} else if isFinished && s.input.IsEnded() {
			return
		} else {
			s.stage.Wait(time.Time{})
		}
	}
}

func (s *nodeStack[A]) addActive(delta int) (activeCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.activeCount += delta
	return s.activeCount
}

// popChild removes the newest child. isFinished says that there is none, and that no emitted node can add one.
func (s *nodeStack[A]) popChild() (child node[A], hasChild, isFinished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.nodes) - 1; last >= 0 {
		child = s.nodes[last]
		s.nodes = slices.Delete(s.nodes, last, last+1)
		return child, true, false
	}
	s.isClosed = s.stage.IsHalted()
	return child, false, s.activeCount == 0 || s.isClosed
}

// pushChildren takes one part of tree for each child.
func (s *nodeStack[A]) pushChildren(tree operator.Handle, children []A) {
	if len(children) == 0 {
		return
	}
	s.mu.Lock()
	isClosed := s.isClosed
	if !isClosed {
		for _, child := range slices.Backward(children) {
			s.nodes = append(s.nodes, node[A]{child, tree})
		}
	}
	s.mu.Unlock()
	if isClosed {
		for range children {
			s.stage.Release(tree)
		}
	}
	s.stage.Wake()
}
