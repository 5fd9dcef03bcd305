package flowtest

import (
	"flag"
	"testing"
)

// Seed sets the flag rapid.seed to 1, unless the command line sets it.
func Seed(t testing.TB) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == seed.DefValue {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}
