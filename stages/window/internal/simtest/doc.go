// Package simtest checks window stages on SQS against the reference, with three replicas and injected faults: in a seeded
// simulation in virtual time and, if SLUICE_POSTGRES is set, with real processes on PostgreSQL.
package simtest
