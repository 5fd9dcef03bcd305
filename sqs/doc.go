// Package sqs connects pipelines to Amazon SQS.
//
//   - [Source] turns a queue into a stream. It receives at the pipeline's rate, extends each message's visibility
//     timeout until it is settled, deletes in batches, and keeps a FIFO group's order.
//   - [JSON] and [UnwrapSNS] decode a [Message], and [MessageFrom] returns it in a later callback.
//   - [Sink] ends a stream in a queue, and [Producer] sends with no pipeline. Both take an [Outgoing].
//   - [DeadLetter] moves messages that keep failing to another queue.
//
// A queue is given by its name, URL or ARN, and nothing is created unless you call [CreateQueue]. Delivery is at
// least once. Package sqstest has an emulator for tests.
package sqs
