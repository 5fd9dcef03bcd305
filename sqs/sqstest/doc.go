// Package sqstest is an emulator of Amazon SQS for tests, examples and benchmarks.
//
// A [Server] implements the SQS JSON protocol over two transports. [Server.Client] is the real SDK client on an
// in-memory transport. It starts no goroutine, needs no Close, and runs in virtual time under [testing/synctest] when
// the server is created inside the bubble. [Server.Listen] and [Server.ListenTLS] serve other processes on loopback.
//
// A test fills and inspects a [Queue] directly. Every action of the SQS API is implemented. Error codes and texts
// follow published recordings of AWS's responses where one exists; the emulator has not been run beside AWS itself.
//
// # Simulating production conditions
//
// By default the emulator is an ideal server on an ideal network. In particular, a receive returns as many messages
// as it requests whenever the queue has them. SQS does not: it may return fewer on any backlog. These settings
// simulate what a client meets in production:
//
//   - [Server.SetResponseSize] makes responses short.
//   - [QueueConfig.CallsPerSecond] applies a rate quota, such as [FIFOQuota].
//   - [QueueConfig.MaxInFlight] lowers the limit on messages in flight.
//   - [Server.SetLatency] and [Server.SetBandwidth] slow the network.
//   - [Server.SetClockOffset] skews the server's clock.
//   - [Server.SetFault] fails chosen calls or batch entries; see [Fault], [Flaky] and [Deny].
//   - [Queue.Duplicate] delivers a message twice.
//
// # Behavior that clients often overlook
//
//   - A long poll continues after its caller cancels it. It can receive messages, which then stay in flight.
//   - On a standard queue, every receipt handle of a message stays valid until the message is deleted.
//   - On a FIFO queue, a receipt handle expires when its message becomes visible.
//   - A FIFO message can be received when it is visible and no earlier message of its group is in flight. Two
//     consumers can therefore hold parts of one group.
//   - A deduplicated send succeeds, and returns the id and sequence number of the first message.
//   - On a standard queue a group ID names a tenant, whose messages are delivered last while it has over a tenth of about
//     the last minute's time in flight, or at least 30 and over a tenth of the messages in flight. Prefetched messages count.
//
// # Where SQS is unspecified, the emulator takes the stricter behavior
//
//   - A second delete with the same FIFO receipt handle fails, and nothing prevents a delete out of order.
//   - The 12 hours within which visibility can be extended start at a message's first receive.
//   - A ReceiveRequestAttemptId is rejected once any of its messages has been deleted, has had its visibility changed
//     or has become visible.
//   - An invalid attribute, group id or deduplication id fails a whole send batch. An entry that fails alone does not
//     stop later entries of its group.
//   - A standard queue rejects a MessageDeduplicationId.
//
// # What is not modeled
//
// Signatures and permissions are not checked, and the host of a queue URL and the region of an ARN are ignored. Counts
// are exact and settings apply at once. FIFO's limit on how far it searches for an available group is absent.
// Apart from noisy tenants, a standard queue delivers in order of arrival, with redeliveries first. The XML query
// protocol, which SDKs used before November 2023, is not supported. A request body may be 8 MiB at most.
package sqstest
