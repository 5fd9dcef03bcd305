package main

import (
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestInterceptorLogsBeforeAndAfterHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		messageID := regexp.MustCompile(`[0-9a-f-]{36}`).FindString(output)
		is.True(messageID != "")
		is.Equal(output, "before AckSink: message "+messageID+"\nhandling order-1\nafter AckSink: message "+messageID+", error <nil>\n")
	})
}
