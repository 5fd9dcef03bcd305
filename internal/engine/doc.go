// Package engine runs a graph of stages. It calls no user callback and knows no broker.
//
//   - A [Pipeline] validates the graph, starts it and shuts it down.
//   - A [Stage] is one node. Its parts are a [Lifecycle] (drain, hard stop and pause), an [Activity] (goroutines and
//     idleness), a [WorkerPool] and [Metrics].
//   - An [Edge] carries items from one stage to the next, and a [Reader] takes them off.
//   - A [Source] is the state that every kind of source has, and a [Monitor] detects that a set of stages is idle.
package engine
