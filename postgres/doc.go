// Package postgres provides a queue, an outbox and an inbox on PostgreSQL. Together they make a message's effects happen exactly once.
//
//   - [Enqueue] adds messages to a queue in the caller's transaction, and [Source] consumes them.
//   - An outbox is such a source before sqs.Sink or kafka.Sink.
//   - [TxSink] and [TxBatchSink] are the inbox: they commit an item's id with the writes that it causes, and skip known ids.
//
// Call [CreateTables] first, or apply [SchemaSQL]. The package keeps no session state and uses the database's clock, so it works behind
// PgBouncer in transaction mode. The manual is docs/postgres.md.
package postgres
