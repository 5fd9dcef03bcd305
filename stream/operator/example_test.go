package operator_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var copiesSetting = operator.NewSetting("Copies", func(count int) error {
	if count < 1 {
		return fmt.Errorf("count is %d: it must be at least 1", count)
	}
	return nil
})

// repeatItems emits each item twice, or as often as copiesSetting says. The item is done when all its copies are.
func repeatItems[T any](in stream.Stream[T], opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Repeat", Options: opts})
	count := copiesSetting.Get(stage, 2)
	output := operator.AddOutput[T](stage)
	output.Properties.CardinalityChanged = true
	stage.Run(func() {
		for item := input.Next(); item != nil; item = input.Next() {
			handle := operator.Split(item.Handle, count)
			for range count {
				output.Emit(operator.Item[T]{Value: item.Value, Handle: handle})
			}
		}
	})
	return output.GetStream()
}

func Example() {
	p := stream.New()
	letters := repeatItems(stream.FromSlice(p, []string{"a", "b"}), copiesSetting.NewOption(3))
	stages.AckSink(letters, func(_ context.Context, letter string) error {
		_, err := fmt.Print(letter)
		return err
	})
	fmt.Println("", p.Run(context.Background()))
	// Output: aaabbb <nil>
}
