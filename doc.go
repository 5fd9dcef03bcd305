// Package sluice is a toolkit for stream processing in Go, on Amazon SQS, Kafka, PostgreSQL, AWS Lambda and plain channels.
// You compose typed stages into a graph of your own. Callbacks see plain values, and the library owns the acknowledgement.
// However the graph is wired, no message is lost, and none is blocked or given up for another's failure.
//
//	p := stream.New()
//	msgs := sqs.Source(p, client, "orders")
//	orders := stages.Map(msgs, sqs.JSON[Order])
//	orders = ordering.GroupBy(orders, func(o Order) string { return o.Customer })
//	orders = stages.Throttle(orders, 500, time.Second)
//	invoices := stages.Map(orders, price, stream.Workers(16))
//	batches := stages.Batch(invoices, 25, 50*time.Millisecond)
//	stages.AckSink(batches, save) // nil deletes the messages; an error has them retried
//	err := p.Run(ctx)             // canceling ctx drains
//
// # Packages
//
// This package holds no code. Import the packages that you use, and a program compiles only their clients.
//
//   - stream: the pipeline, options, error marks, and the sources and exits for channels, iterators and HTTP handlers
//   - stages: operators and interceptors
//   - ordering: GroupBy, GroupRuns and the ordered Map
//   - stages/window and stages/window/pgstore: event-time windows, joins and debouncing, in memory or in PostgreSQL
//   - sqs: Source, SourceByPrefix, Sink, Producer, decoding, dead-lettering, Peek and Redrive
//   - sqs/sqslambda, sqs/sqsevents and sqs/s3body: AWS Lambda, AWS's events, and bodies that are too large for SQS
//   - kafka: Source, Sink and dead-lettering
//   - postgres: a queue, an outbox and an inbox, for exactly-once effects
//   - service: signals, the drain, health probes and an exit code, for a main function
//   - stream/cloudevents: CloudEvents from any broker
//   - stream/streamtest and sqs/sqstest: a test kit for one stage, and an SQS emulator
//   - stream/inspect: health probes, a live page and diagrams
//   - stream/streamotel, stream/streamprom and sqs/sqsotel: OpenTelemetry, a Prometheus handler, and SQS's trace formats
//   - stream/operator and stream/broker: the APIs for writing an operator and a broker's source
//
// # Vocabulary
//
// A pipeline is a graph of stages. A source is a stage without an input, a sink is one without an output, and a stream connects
// one stage to the next. A broker is a source that can deliver a message again, as SQS can. A local source, such as a channel or
// a slice, cannot.
//
// An item is a value on a stream, with the obligation to settle it exactly once, with one of three statuses:
//
//   - done: its work succeeded, or it was dropped on purpose. Its message is acknowledged, which on SQS deletes it.
//   - failed: a callback returned an error or panicked. Its message is retried.
//   - released: it was not processed. Its message returns to its queue at once.
//
// An item that was split into parts is done only when all of them are. A batch is one item that is made of several members. A
// run is a batch of one key's items, in order.
//
// A failure is a message's own if the item that failed is derived from that message alone. It is shared if the item is derived
// from several messages. A local retry resumes an item at the stage that failed, without returning its message to its broker.
// Isolation is the local retry of a shared failure's messages in smaller batches.
//
// A suspended message has failed while its stage was failing for others too. It waits in the process, and its attempt does not
// count. A deferred message waits at its broker, also without spending an attempt.
//
// A keyed stage lets each key have one unfinished item, or a few, and queues the rest. That is how order is kept.
//
// A lease keeps a message from other consumers, from its receipt until its acknowledgement is confirmed.
//
// An interceptor wraps a stage's callback. Retries, timeouts, dead-lettering and tracing are all interceptors.
//
// A drain is a graceful stop: sources stop, messages that are only waiting are released, and work that has started finishes. A
// hard stop, at the drain timeout or on a fatal error, cancels callbacks and releases the rest. Both acknowledge finished work.
package sluice
