package call

import (
	"slices"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
)

// extractGroup returns the item with which a group of failed members re-enters the stage. Its leaves, and those that were not
// attempted behind them in their runs, are then no longer settled with the rest.
func (c *Context) extractGroup(group *groupFailure) delivery.FailedItem {
	root := &c.result.root
	if root.members == nil {
		root.state = extracted
		return delivery.FailedItem{Item: delivery.Item{Value: c.result.value, Handle: root.handle}, HasValue: c.result.hasValue}
	}
	var tail []*member
	for _, leaf := range group.leaves {
		if !leaf.parent.isOrdered {
			continue
		}
		for _, later := range leaf.parent.members[leaf.index+1:] {
			if later.members == nil && later.state == notAttempted {
				later.state, tail = extracted, append(tail, later)
			}
		}
	}
	group.setState(extracted)
	item := delivery.FailedItem{Item: combineLeaves(group.leaves), HasValue: c.result.hasValue, Batch: root.handle}
	if tail != nil {
		item.Tail = combineLeaves(tail)
	}
	return item
}

// combineLeaves returns a batch with the nesting of the original that has only the given leaves, which are in order.
func combineLeaves(leaves []*member) delivery.Item {
	type node struct {
		*member
		item  delivery.Item
		depth int
	}
	nodes, maxDepth := make([]node, len(leaves)), 0
	for i, leaf := range leaves {
		nodes[i] = node{member: leaf, item: delivery.Item{Value: leaf.value.Interface(), Handle: leaf.handle}}
		for m := leaf; m.parent != nil; m = m.parent {
			nodes[i].depth++
		}
		maxDepth = max(maxDepth, nodes[i].depth)
	}
	for depth := maxDepth; depth > 0; depth-- {
		var combined []node
		for len(nodes) > 0 {
			first, count := nodes[0], 1
			if first.depth == depth {
				if count = slices.IndexFunc(nodes, func(n node) bool { return n.parent != first.parent }); count < 0 {
					count = len(nodes)
				}
				items := make([]delivery.Item, count)
				for i := range items {
					items[i] = nodes[i].item
				}
				parent := first.parent
				first = node{parent, delivery.CombineMembers(items, parent.value.Type(), &ack.Batch{Ordered: parent.isOrdered, Pending: parent.pending}), depth - 1}
			}
			combined, nodes = append(combined, first), nodes[count:]
		}
		nodes = combined
	}
	return nodes[0].item
}
