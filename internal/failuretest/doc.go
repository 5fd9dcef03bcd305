// Package failuretest contains only tests. Each reproduces one way in which a message could be lost, dead-lettered for
// another message's failure, reordered, duplicated or stalled. They use only public APIs, and run in virtual time
// against the emulator.
//
// The tests use the smallest sizes that show each failure. This command runs the full sizes, and prints the cost of an
// outage of up to four hours:
//
//	go test ./internal/failuretest -v -full -timeout 0
package failuretest
