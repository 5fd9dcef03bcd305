package deque_test

import (
	"testing"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/internal/flowtest"
)

func TestAQueueActsAsASlice(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		is := is.New(t)
		var q deque.Queue[int]
		var expected []int
		for i, op := range rapid.SliceOfN(rapid.IntRange(0, 4), 20, 200).Draw(t, "ops") {
			switch {
			case op == 4:
				q.PushFront(i)
				expected = append([]int{i}, expected...)
			case op > 1 || len(expected) == 0:
				q.Push(i)
				expected = append(expected, i)
			case op == 0:
				is.Equal(q.Pop(), expected[0])
				expected = expected[1:]
			default:
				is.Equal(q.PopBack(), expected[len(expected)-1])
				expected = expected[:len(expected)-1]
			}
			is.Equal(q.Len(), len(expected))
			for index, v := range expected {
				is.Equal(*q.At(index), v)
			}
		}
	})
}
