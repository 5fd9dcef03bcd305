package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs/sqstest"
)

func newProgram(queue string) demo.Program {
	return func(ctx context.Context, logger *log.Logger) error { return runExample(ctx, logger, queue) }
}

func TestEveryOrderIsInvoicedAndDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		startTime := time.Now()
		output, err := demo.CaptureOutput(t.Context(), newProgram(""))
		is.NoErr(err)
		is.True(strings.Contains(output, "600 of 1000 done"))
		is.True(strings.Contains(output, "saved 900 invoices worth $11250.00"))
		is.True(strings.Contains(output, "deleted 1000 orders and left 0"))
		is.True(time.Since(startTime) < 5*time.Second)
	})
}

func TestInterruptDrainsPipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, interrupt)
		output, err := demo.CaptureOutput(ctx, newProgram(""))
		is.NoErr(err)
		_, summary, _ := strings.Cut(output, "saved")
		var savedCount, deletedCount int
		_, err = fmt.Sscanf(summary, "%d invoices worth $%f in %d batches\ndeleted %d", &savedCount, new(float64), new(int), &deletedCount)
		is.NoErr(err)
		is.True(0 < savedCount && deletedCount < orderCount)
		is.True(savedCount <= deletedCount && deletedCount <= savedCount+customerCount) // the rest are empty orders, which were filtered out
	})
}

// startEmulator points the standard AWS configuration at an emulator on loopback.
func startEmulator(t *testing.T) *sqstest.Server {
	server := sqstest.New()
	listener, err := server.Listen()
	is.New(t).NoErr(err)
	t.Cleanup(listener.Close)
	missingPath := filepath.Join(t.TempDir(), "absent")
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": listener.URL, "AWS_ENDPOINT_URL_SQS": listener.URL, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
		"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_SESSION_TOKEN": "",
		"AWS_CONFIG_FILE": missingPath, "AWS_SHARED_CREDENTIALS_FILE": missingPath, "AWS_PROFILE": "", "AWS_DEFAULT_PROFILE": "",
		"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	return server
}

func TestForeignMessagesAreReceivedOnceAndNotDeleted(t *testing.T) {
	for _, name := range []string{"shared", "shared.fifo"} {
		t.Run(name, func(t *testing.T) {
			is := is.New(t)
			queue := startEmulator(t).CreateQueue(name, sqstest.QueueConfig{})
			queue.Send("not JSON", `{"customer":"customer-1","items":0}`, `{"customer":"customer-1","items":3}`)

			output, err := demo.CaptureOutput(t.Context(), newProgram(name))
			is.NoErr(err)
			is.True(strings.Contains(output, "deleted 1000 orders and left 0"))
			is.Equal(len(queue.Messages()), 3)
			for _, m := range queue.Messages() {
				is.Equal(m.ReceiveCount, 1)
				is.True(!m.InFlight)
			}
		})
	}
}

func TestErrorNamesMissingQueue(t *testing.T) {
	startEmulator(t)
	_, err := demo.CaptureOutput(t.Context(), newProgram("misspelt"))
	is.New(t).True(err != nil && strings.Contains(err.Error(), "misspelt"))
}
