package stages

import (
	"fmt"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/fair"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// The values are of type func(K) int, and only FairBy knows K.
var (
	tenantWeightSetting = operator.NewSetting[any]("TenantWeight", nil)
	tenantLimitSetting  = operator.NewSetting[any]("TenantLimit", nil)
)

// FairBy names the tenant of each item, so that no tenant delays or endangers another. It takes [TenantWeight] and [TenantLimit].
//
// It reads up to 10,000 items ahead, and emits them by turns, each tenant's in order. Of the W workers of the later stage that has the
// most, one tenant gets at most W - 1. A failure in a later stage counts as an attempt only while other items of the same tenant succeed.
// A tenant whose items keep failing is down: it gets only probes, and its other messages wait, at their broker if that can defer them.
//
// Settlement passes through. A drain defers or releases the queued messages.
func FairBy[T any, K comparable](in stream.Stream[T], key func(T) K, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "FairBy", Options: opts})
	stage.AddBuildErrors(argument.RequireNonNil("key function", key != nil))
	return fair.Run(stage, input, fair.Config[K, T]{
		GetKey: key, GetWeight: getTenantFunc[K](stage, tenantWeightSetting, "TenantWeight"), GetLimit: getTenantFunc[K](stage, tenantLimitSetting, "TenantLimit"),
	})
}

func getTenantFunc[K comparable](stage *operator.Stage, setting *operator.Setting[any], name string) func(K) int {
	value := setting.Get(stage, nil)
	fn, _ := value.(func(K) int)
	if value != nil && fn == nil {
		stage.AddBuildErrors(fmt.Errorf("option %s has a %T, or a nil one: pass a %T, which takes the tenant's key", name, value, fn))
	}
	return fn
}

// TenantWeight sets how many items a tenant of [FairBy] starts in each of its turns. The default, and the minimum, is 1. weight is called
// on the stage's goroutine when a tenant appears, and again after it has been idle.
func TenantWeight[K comparable](weight func(K) int) stream.Option {
	return tenantWeightSetting.NewOption(weight)
}

// TenantLimit sets how many of a tenant's items may be in the stages after [FairBy] at once, apart from the suspended ones. A result below 1
// selects the default. limit is called as the function of [TenantWeight] is.
func TenantLimit[K comparable](limit func(K) int) stream.Option {
	return tenantLimitSetting.NewOption(limit)
}
