// Package simtest contains only tests, which exercise the whole library through its public API: a seeded simulation
// of random graphs in virtual time, a crash test that kills real processes, and a soak test.
// docs/testing.md has the commands for their long runs.
package simtest
