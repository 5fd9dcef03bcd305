package stages_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleMapBatch() {
	namesByID := map[int]string{1: "ada", 2: "grace", 4: "edsger"}
	ids := stream.FromSlice(stream.New(discardLogs), []int{1, 2, 3, 4})
	printResults(stages.MapBatch(ids, 100, time.Second, func(_ context.Context, ids []int) ([]string, error) {
		fmt.Println("one query for", ids)
		names, errs := make([]string, len(ids)), map[int]error{}
		for i, id := range ids {
			if names[i] = namesByID[id]; names[i] == "" {
				errs[i] = stream.Discard(errors.New("no such user"))
			}
		}
		return names, stream.Partial(errs)
	}))
	// Output:
	// one query for [1 2 3 4]
	// [ada grace edsger]
}

func ExampleUnbatch() {
	lines := stream.FromSlice(stream.New(), []string{"a b", "", "c"})
	words := stages.Map(lines, func(_ context.Context, line string) ([]string, error) { return strings.Fields(line), nil })
	printResults(stages.Unbatch(words))
	// Output: [a b c]
}

func ExampleDeadLetter() {
	p := stream.New(discardLogs, stream.Intercept(stages.DeadLetter(5, func(_ context.Context, word, stageName string, _ error) error {
		fmt.Printf("stored %q, which failed in %s\n", word, stageName)
		return nil
	})))
	words, submitter := stream.FromSubmitter[string](p) // or the source of any broker
	stages.AckSink(words, func(_ context.Context, word string) error {
		_, err := strconv.Atoi(word)
		return stream.Permanent(err)
	}, stream.Name("parse"))
	go runPipeline(p)
	defer submitter.Close()
	fmt.Println(submitter.Submit(context.Background(), "two"))
	// Output:
	// stored "two", which failed in parse
	// strconv.Atoi: parsing "two": invalid syntax
}
