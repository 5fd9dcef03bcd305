package ordering_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type entry struct {
	Account string
	Amount  int
}

var ledger = []entry{{"ann", 10}, {"bob", 5}, {"ann", -3}, {"bob", 1}, {"ann", 7}}

func account(e entry) string { return e.Account }

func ExampleGroupBy() {
	p := stream.New()
	// An account's entries never overlap, so its history needs no lock.
	history := map[string]*[]int{"ann": {}, "bob": {}}
	stages.AckSink(ordering.GroupBy(stream.FromSlice(p, ledger), account), func(_ context.Context, e entry) error {
		*history[e.Account] = append(*history[e.Account], e.Amount)
		return nil
	}, stream.Workers(8))
	err := p.Run(context.Background())
	fmt.Println(*history["ann"], *history["bob"], err)
	// Output: [10 -3 7] [5 1] <nil>
}

func ExampleGroupRuns() {
	p := stream.New()
	history := map[string][]entry{}
	stages.AckSink(ordering.GroupRuns(stream.FromSlice(p, ledger), account, 100), func(_ context.Context, run []entry) error {
		history[run[0].Account] = append(history[run[0].Account], run...) // one write for the whole run
		return nil
	})
	err := p.Run(context.Background())
	fmt.Println(history["ann"], err)
	// Output: [{ann 10} {ann -3} {ann 7}] <nil>
}

func ExampleMap() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3, 4, 5})
	squares := ordering.Map(numbers, func(_ context.Context, n int) (int, error) { return n * n, nil }, stream.Workers(4))
	fmt.Println(stream.Collect(context.Background(), squares))
	// Output: [1 4 9 16 25] <nil>
}
