package stream_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleToSeq() {
	words := stream.FromSlice(stream.New(discardLogs), []string{"1", "2", "three", "4"})
	numbers := stages.Map(words, func(_ context.Context, word string) (int, error) { return strconv.Atoi(word) })
	for number, err := range stream.ToSeq(context.Background(), numbers) {
		if err != nil {
			fmt.Println(errors.Is(err, strconv.ErrSyntax))
			break
		}
		fmt.Println(number)
	}
	// Output:
	// 1
	// 2
	// true
}

func ExampleFromSubmitter() {
	ctx, p := context.Background(), stream.New(discardLogs)
	amounts, submitter := stream.FromSubmitter[int](p)
	stages.AckSink(amounts, func(_ context.Context, cents int) error {
		if cents < 0 {
			return fmt.Errorf("the amount %d is negative", cents)
		}
		return nil
	})
	runResult := make(chan error)
	go func() { runResult <- p.Run(ctx) }()

	fmt.Println(submitter.Submit(ctx, 250))
	fmt.Println(submitter.Submit(ctx, -1))
	submitter.Close()
	fmt.Println(submitter.Submit(ctx, 100))
	fmt.Println(<-runResult)
	// Output:
	// <nil>
	// the amount -1 is negative
	// the pipeline accepts no more values
	// <nil>
}
