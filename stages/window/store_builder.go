package window

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// buildBackoff spaces the attempts of a result that cannot be built, which usually takes a new release of the program.
var buildBackoff = backoff.Policy{Base: 10 * time.Second, Max: 15 * time.Minute}

// claimBatch is the claims of one exchange. Their members are read together, when the first of them reaches the builder.
type claimBatch struct {
	claims []*durable.Claim
	built  map[*durable.Claim]durable.Built
	isRead bool
	err    error
}

// claimedResult is the receipt of one result.
type claimedResult struct {
	claim *durable.Claim
	batch *claimBatch
	// result points to the value of the delivery, which is what a dead-letter target receives. The builder sets that value.
	result  any
	isBuilt bool
}

// typedDriver is a driver whose deliveries have values of type R.
type typedDriver[R any] struct{ *resultDriver }

// Receive implements broker.Driver.
func (d typedDriver[R]) Receive(ctx context.Context, request *broker.Request) ([]*broker.Delivery[R, *claimedResult], error) {
	claims, err := d.claimResults(ctx, request)
	deliveries, batch := make([]*broker.Delivery[R, *claimedResult], len(claims)), &claimBatch{claims: claims}
	for i, claim := range claims {
		delivery := &broker.Delivery[R, *claimedResult]{ID: d.state.FormatID(claim), Attempt: claim.Attempt}
		delivery.Size = len(claim.Key) + len(claim.Values[0]) + len(claim.Values[1])
		deliveries[i], delivery.Receipt = delivery, &claimedResult{claim: claim, batch: batch, result: &delivery.Value}
	}
	return deliveries, err
}

// addResultStages adds the source of claims, and the builder, which gives them their values. Because the builder follows the
// source, leases are extended while it reads, and a result that cannot be built fails like any other message.
func addResultStages[K comparable, V any](writer *storeWriter, aggregator *durable.Aggregator, keyCodec codec.Codec[K],
	computeValue func(*durable.Claim, durable.Accumulator) (V, error),
) stream.Stream[Result[K, V]] {
	source, claims := broker.NewSource[Result[K, V]](writer.stage.GetPipeline(), buildSourceConfig(writer))
	d := &resultDriver{stage: source.GetStage(), getCapacity: source.GetCapacity, writer: writer, aggregator: aggregator}
	d.start(func(config broker.DriverConfig) func() { return source.Serve(typedDriver[Result[K, V]]{d}, config) })

	// After an error, the result has all fields that could be set.
	setResult := func(r *claimedResult, built durable.Built) (err error) {
		result, claim := r.result.(*Result[K, V]), r.claim
		*result = newResult[K, V](&writer.spec, result.Key, claim.Span, claim.Part, claim.Revision)
		result.Early, result.Retraction = claim.IsEarly, claim.IsRetraction
		if result.Key, err = keyCodec.Decode(claim.Key); err != nil {
			return fmt.Errorf("decoding the key: %w", err)
		}
		if built.Err != nil {
			return built.Err
		}
		value, err := computeValue(claim, built.Accumulator)
		if err == nil {
			result.Value = value
		}
		return err
	}
	stage, input := operator.NewStage(claims, operator.Spec{Kind: "window.Build", Options: []stream.Option{stream.Name(d.state.Name + "/build")}, StartsWork: true})
	output := operator.AddOutput[Result[K, V]](stage)
	stage.Run(func() {
		for item := input.Next(); item != nil; item = input.Next() {
			build := func(Result[K, V]) *claimedResult { return d.buildResult(stage, item.Handle, setResult) }
			if r, _ := operator.Apply(stage, item, build); r != nil {
				output.Emit(operator.Item[Result[K, V]]{Value: *r.result.(*Result[K, V]), Handle: item.Handle})
			}
		}
	})
	return output.GetStream()
}

// buildResult returns handle's result once setResult has succeeded. Otherwise it settles handle, and returns nil.
func (d *resultDriver) buildResult(stage *operator.Stage, handle operator.Handle, setResult func(*claimedResult, durable.Built) error) *claimedResult {
	r, _ := broker.GetReceipt[*claimedResult](handle)
	if r.isBuilt {
		return r
	}
	if d.readBatch(stage, r.batch); r.batch.err != nil {
		stage.Release(handle)
		return nil
	}
	if err := failure.CatchPanic(func() error { return setResult(r, r.batch.built[r.claim]) }); err != nil {
		d.failedBuildsMetric.Add(1)
		err = fmt.Errorf("the result cannot be built from the store: %w", err)
		stage.Finish(handle, stream.RetryAfter(err, buildBackoff.ComputeDelay(r.claim.Attempt)))
		return nil
	}
	r.isBuilt = true
	delete(r.batch.built, r.claim)
	return r
}

// readBatch retries through an outage of the store. It sets batch.err if the pipeline stops first.
func (d *resultDriver) readBatch(stage *operator.Stage, batch *claimBatch) {
	if batch.isRead {
		return
	}
	drainCtx, haltCtx := stage.GetContexts()
	var failureCount int
	batch.isRead, batch.err = true, context.Canceled // stands if a user function calls runtime.Goexit
	batch.built, batch.err = d.state.Build(haltCtx, d.aggregator, batch.claims, func(err error) bool {
		if err = d.errors.classifyError(err); haltCtx.Err() == nil {
			d.health.Record("reading members", err)
		}
		if failureCount++; err == nil {
			failureCount = 0
		}
		return err != nil && storeBackoff.Sleep(drainCtx, failureCount) == nil
	})
}
