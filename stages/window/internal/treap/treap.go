// Package treap is an ordered set of nodes that the caller allocates. A tree is one pointer and needs no allocation
// of its own, so a million trees of one node each cost no more than their nodes.
package treap

// Key orders nodes by Time, and those with equal times by Serial. No two nodes of a tree may have the same key.
type Key struct {
	Time   int64
	Serial uint64
}

func (k Key) isBefore(other Key) bool {
	return k.Time < other.Time || k.Time == other.Time && k.Serial < other.Serial
}

// Node is an element of a tree. While it is in one, Key.Time may change only in a way that keeps the order.
type Node[V any] struct {
	Key         Key
	left, right *Node[V]
	Value       V
}

// computePriority mixes the serial number into a pseudo-random heap priority, which keeps the expected depth logarithmic.
func (n *Node[V]) computePriority() uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	product := n.Key.Serial * multiplier
	return (product ^ product>>32) * multiplier
}

// Tree is a randomized binary search tree. The zero value is empty.
type Tree[V any] struct{ root *Node[V] }

// IsEmpty reports whether the tree has no node.
func (t *Tree[V]) IsEmpty() bool { return t.root == nil }

// FindBefore returns the last node whose key is less than key, or nil.
func (t *Tree[V]) FindBefore(key Key) (found *Node[V]) {
	for n := t.root; n != nil; {
		if n.Key.isBefore(key) {
			found, n = n, n.right
		} else {
			n = n.left
		}
	}
	return found
}

// FindAfter returns the first node whose key is greater than key, or nil.
func (t *Tree[V]) FindAfter(key Key) (found *Node[V]) {
	for n := t.root; n != nil; {
		if key.isBefore(n.Key) {
			found, n = n, n.left
		} else {
			n = n.right
		}
	}
	return found
}

// Insert adds node, which must not be in any tree.
func (t *Tree[V]) Insert(node *Node[V]) {
	link, priority := &t.root, node.computePriority()
	for *link != nil && (*link).computePriority() > priority {
		link = (*link).getChildLink(node.Key)
	}
	// The subtree that node replaces is split around its key.
	left, right := &node.left, &node.right
	for n := *link; n != nil; {
		if n.Key.isBefore(node.Key) {
			*left, left, n = n, &n.right, n.right
		} else {
			*right, right, n = n, &n.left, n.left
		}
	}
	*left, *right, *link = nil, nil, node
}

// Remove removes node, which must be in the tree.
func (t *Tree[V]) Remove(node *Node[V]) {
	link := &t.root
	for *link != node {
		link = (*link).getChildLink(node.Key)
	}
	left, right := node.left, node.right
	for left != nil && right != nil {
		if left.computePriority() > right.computePriority() {
			*link, link, left = left, &left.right, left.right
		} else {
			*link, link, right = right, &right.left, right.left
		}
	}
	if *link = left; left == nil {
		*link = right
	}
	node.left, node.right = nil, nil
}

func (n *Node[V]) getChildLink(key Key) **Node[V] {
	if key.isBefore(n.Key) {
		return &n.left
	}
	return &n.right
}
