package stream_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleReduce() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3})
	fmt.Println(stream.Reduce(context.Background(), numbers, 0, func(sum, number int) int { return sum + number }))
	// Output: 6 <nil>
}

func ExampleReduceBy() {
	words := stream.FromSeq(stream.New(), strings.FieldsSeq("To be or not to be"))
	fmt.Println(stream.ReduceBy(context.Background(), words, strings.ToLower, func(count int, _ string) int { return count + 1 }))
	// Output: map[be:2 not:1 or:1 to:2] <nil>
}

func ExampleFromSeq2() {
	parseFields := func(yield func(int, error) bool) {
		for field := range strings.FieldsSeq("1 2 three 4") {
			if !yield(strconv.Atoi(field)) {
				return
			}
		}
	}
	p := stream.New()
	stages.AckSink(stream.FromSeq2(p, parseFields), func(_ context.Context, number int) error {
		fmt.Println(number)
		return nil
	})
	fmt.Println(p.Run(context.Background()))
	// Output:
	// 1
	// 2
	// stage "FromSeq2": strconv.Atoi: parsing "three": invalid syntax
}
