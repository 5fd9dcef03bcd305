// Package window groups a stream by key and event time. It has tumbling, sliding, session and calendar windows
// ([Collect] and [Aggregate]), [Debounce], and a [Join] of two streams.
//
//	sessions := window.Collect(clicks, window.Session(30*time.Minute), getUser, getTime,
//		window.InStore(store), stream.Name("sessions"))
//
// # Modes
//
// A stage keeps its state in memory or in a store. Behind a broker you must choose; elsewhere memory is the default.
//
// With [InMemory], an input is done when every result that contains it is done. A late input gives a further result,
// and a drain or a limit emits windows early. Those results are partial, and so is every result from a broker's
// messages, because replicas and redeliveries each see only some of a key's inputs.
//
// With [InStore], an input is done when the store has committed it, and duplicates are dropped. A late input gives a
// new revision of the whole result, and a drain leaves the state in the store. A sink that writes only a higher
// revision, and keeps retractions, ends with exact results across restarts and replicas.
//
// # When a window closes
//
// A window closes when every source, every Kafka partition with a backlog and every replica is past its end or idle, or at
// the end of the input. [Grace] delays the former, [IdleTimeout] says when a source is idle, and [EarlyResults] emits open windows.
// No input is ever dropped for being late.
//
// # Callbacks
//
// Key, time and other functions must be quick, and must return the same result whenever they are given the same value.
// In memory they run on one goroutine. In a store, those that read inputs run concurrently with those that build
// results. If one panics on an input, that input fails; if it panics on a stored member, the result fails and is retried.
package window
