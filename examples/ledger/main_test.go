package main

import (
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestOnlyBIsDeadLetteredAndCStartsAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.Equal(output, `A is posted; dead letters so far: 0
B fails
C is posted; dead letters so far: 1
dead letter {"id":"B","cents":50,"currency":"XXX"}: AckSink: no rate for "XXX"
`)
	})
}
