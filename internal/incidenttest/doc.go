// Package incidenttest runs whole pipelines through outages and poison messages, in virtual time, and measures what each costs.
//
// By default it runs the small incidents. With -full it runs all of them, with and without protection, and prints the table of
// docs/incidents.md:
//
//	go test ./internal/incidenttest -v -full -timeout 0
package incidenttest
