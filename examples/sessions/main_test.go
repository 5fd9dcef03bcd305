package main

import (
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/internal/pgtest"
)

func checkOutput(t *testing.T) {
	is := is.New(t)
	output, err := demo.CaptureOutput(t.Context(), runExample)
	is.NoErr(err)
	is.Equal(output, `clicks: 5, of which duplicates: 1
  ada, 09:00 to 09:40: clicks: 2
  bob, 09:20 to 09:50: clicks: 1
  ada, 09:55 to 10:25: clicks: 1
clicks: 1, of which duplicates: 0
  ada, 09:00 to 09:40: retracted
  ada, 09:00 to 10:25: clicks: 4
  ada, 09:55 to 10:25: retracted
`)
}

func TestALateClickMergesTwoSessionsAfterARestart(t *testing.T) { synctest.Test(t, checkOutput) }

func TestPostgreSQLGivesTheSameSessions(t *testing.T) {
	*databaseURL = pgtest.CreateSchema(t)
	defer func() { *databaseURL = "" }()
	checkOutput(t)
}
