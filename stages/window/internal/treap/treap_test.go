package treap

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/matryer/is"
)

func TestTreeMatchesASortedSlice(t *testing.T) {
	is := is.New(t)
	random := rand.New(rand.NewPCG(1, 2))
	var tree Tree[int]
	var expected []*Node[int]
	for serial := range uint64(3000) {
		if len(expected) > 0 && random.IntN(3) == 0 {
			index := random.IntN(len(expected))
			tree.Remove(expected[index])
			expected = slices.Delete(expected, index, index+1)
			continue
		}
		node := &Node[int]{Key: Key{Time: random.Int64N(200), Serial: serial}}
		tree.Insert(node)
		expected = append(expected, node)
	}
	slices.SortStableFunc(expected, func(a, b *Node[int]) int { return cmp.Compare(a.Key.Time, b.Key.Time) })

	var ascending, descending []*Node[int]
	for n := tree.FindAfter(Key{Time: math.MinInt64}); n != nil; n = tree.FindAfter(n.Key) {
		ascending = append(ascending, n)
	}
	for n := tree.FindBefore(Key{Time: math.MaxInt64}); n != nil; n = tree.FindBefore(n.Key) {
		descending = append(descending, n)
	}
	slices.Reverse(descending)
	is.True(slices.Equal(ascending, expected))
	is.True(slices.Equal(descending, expected))

	for _, node := range expected {
		tree.Remove(node)
	}
	is.True(tree.IsEmpty())
}

func measureDepth(n *Node[int]) int {
	if n == nil {
		return 0
	}
	return 1 + max(measureDepth(n.left), measureDepth(n.right))
}

func TestOrderedInsertsKeepTheTreeShallow(t *testing.T) {
	var tree Tree[int]
	for serial := range uint64(100_000) {
		tree.Insert(&Node[int]{Key: Key{Time: int64(serial), Serial: serial}})
	}
	is.New(t).True(measureDepth(tree.root) < 60)
}
