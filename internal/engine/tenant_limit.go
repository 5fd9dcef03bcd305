package engine

import "slices"

// ComputeTenantLimit returns how many of stage's outputs can be unsettled at once while one worker of the widest later stage stays
// free. It is [Unlimited] if a later stage may need any number of items to make progress.
func ComputeTenantLimit(stage *Stage) int {
	limits := map[*Stage]float64{} // for the inputs of each stage
	for _, later := range slices.Backward(append([]*Stage{stage}, ListDownstream(stage)...)) {
		limit := 1.0
		for _, reader := range listReaders(later) {
			limit = max(limit, limits[reader])
		}
		switch hints := &later.Hints; {
		case hints.ManualAck || hints.CombinesInputs:
			limit = Unlimited
		case hints.BatchSize > 0:
			limit *= float64(hints.BatchSize)
		case hints.HasCallback:
			limit = max(limit, float64(min(later.GetConcurrency(), later.Workers.getLimit())-1))
		}
		limits[later] = limit
	}
	return convertToCount(limits[stage])
}
