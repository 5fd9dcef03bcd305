package main

import (
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestEveryReadingIsInATotalAndDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.Equal(output, "saved 10 Wh\nsaved 10 Wh\nsaved 10 Wh\ndeleted 6 readings\n")
	})
}
