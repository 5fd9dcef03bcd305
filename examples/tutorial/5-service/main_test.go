//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

// TestMain runs the program instead of the tests in the process that TestServiceDrainsOnSIGTERM starts.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_TUTORIAL_MAIN") != "" {
		main()
	}
	m.Run()
}

func TestServiceDrainsOnSIGTERM(t *testing.T) {
	is, server := is.New(t), sqstest.New()
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})
	server.CreateQueue("orders-dead", sqstest.QueueConfig{})
	queue.Send(`{"id": "a", "cents": 100}`)
	listener, err := server.Listen()
	is.NoErr(err)
	defer listener.Close()

	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env = []string{
		"RUN_TUTORIAL_MAIN=1", "PROBE_ADDRESS=127.0.0.1:0", "PAGE_ADDRESS=127.0.0.1:0", "HOME=" + t.TempDir(), "AWS_ENDPOINT_URL_SQS=" + listener.URL,
		"AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	}
	command.Stderr = t.Output()
	stdout, err := command.StdoutPipe()
	is.NoErr(err)
	is.NoErr(command.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	is.NoErr(err)
	is.Equal(strings.TrimSpace(line), "saved [{a 120}]")

	is.NoErr(command.Process.Signal(syscall.SIGTERM))
	// A drain waits for the open receives, which return as soon as there are messages.
	exited := make(chan error)
	go func() { exited <- command.Wait() }()
	for ticks := time.Tick(50 * time.Millisecond); ; {
		select {
		case <-ticks:
			queue.Send(`{"id": "late", "cents": 100}`)
		case err := <-exited:
			is.NoErr(err)
			is.True(queue.Stats().Deleted >= 1)
			return
		}
	}
}
