package simtest_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var crashMessages = flag.Int("messages", 2000, "how many messages the killed consumers process")

// A child process gets its endpoint and its journal in these variables.
const (
	endpointVariable = "SLUICE_SIMTEST_ENDPOINT"
	journalVariable  = "SLUICE_SIMTEST_JOURNAL"
	crashQueue       = "orders.fifo"
)

func TestMain(m *testing.M) {
	if endpoint := os.Getenv(endpointVariable); endpoint == "" {
		m.Run()
	} else if err := consumeAsChild(endpoint, os.Getenv(journalVariable)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// consumeAsChild appends each success to the journal, whose order is therefore that of all the processes' work.
// It stops when its standard input closes, so it cannot outlive the test.
func consumeAsChild(endpoint, path string) error {
	journal, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()

	client := awssqs.New(awssqs.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: aws.AnonymousCredentials{}})
	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
	messages := sqs.Source(p, client, crashQueue, sqs.WaitTime(time.Second), sqs.Redeliver(sqs.Immediately()), sqs.AbandonPolls())
	lines := stages.Map(messages, func(_ context.Context, m sqs.Message) (string, error) {
		if rand.N(200) == 0 {
			return "", errFailed
		}
		return fmt.Sprintf("%7s\n", m.Body), nil // a kill can cut a write at a page's end, which eight bytes never span
	}, stream.Workers(8))
	stages.AckSink(stages.Batch(lines, 10, 5*time.Millisecond), func(_ context.Context, lines []string) error {
		_, err := journal.WriteString(strings.Join(lines, ""))
		return err
	}, stream.Workers(4))
	return p.Run(ctx)
}

type child struct {
	*exec.Cmd
	stdin io.Closer
}

func startChild(t *testing.T, endpoint, journal string) child {
	is := is.New(t)
	self, err := os.Executable()
	is.NoErr(err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), endpointVariable+"="+endpoint, journalVariable+"="+journal, "AWS_EC2_METADATA_DISABLED=true")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	is.NoErr(err)
	is.NoErr(cmd.Start())
	return child{cmd, stdin}
}

func TestKilledConsumersLoseNothingAndKeepEachGroupInOrder(t *testing.T) {
	is := is.New(t)
	total := *crashMessages
	groups, kills := max(total/100, 1), max(total/1000, 6)

	server := sqstest.New()
	server.SetHistory(false)
	queue := server.CreateQueue(crashQueue, sqstest.QueueConfig{Visibility: time.Second})
	for n := range total {
		queue.Put(sqstest.Message{Body: strconv.Itoa(n), GroupID: strconv.Itoa(n % groups)})
	}
	// Kills are triggered by deletes and not by a timer, so that they interrupt in-flight messages on any machine.
	deletes := make(chan struct{}, total)
	queue.OnDelete(func(sqstest.Record) { deletes <- struct{}{} })
	listener, err := server.Listen()
	is.NoErr(err)
	defer listener.Close()
	journal := filepath.Join(t.TempDir(), "journal")
	is.NoErr(os.WriteFile(journal, nil, 0o600))

	startTime := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute+time.Duration(total)*5*time.Millisecond)
	defer cancel()
	var children [4]child
	for i := range children {
		children[i] = startChild(t, listener.URL, journal)
	}
	for range kills {
		for range total/kills/2 + rand.N(total/kills/2+1) {
			select {
			case <-deletes:
			case <-ctx.Done():
				t.Fatalf("the consumers are stuck: %+v", queue.Stats())
			}
		}
		target := &children[rand.N(len(children))]
		is.NoErr(target.Process.Kill())
		is.True(target.Wait() != nil) // it was alive until then
		*target = startChild(t, listener.URL, journal)
	}
	is.NoErr(queue.WaitEmpty(ctx))
	elapsed := time.Since(startTime)
	for _, c := range children {
		is.NoErr(c.stdin.Close())
		is.NoErr(c.Wait())
	}

	text, err := os.ReadFile(journal)
	is.NoErr(err)
	done, uniqueCount, duplicateCount := make([]bool, total), 0, 0
	for line := range strings.FieldsSeq(string(text)) {
		n, err := strconv.Atoi(line)
		is.NoErr(err)
		switch {
		case done[n]:
			duplicateCount++
		case n >= groups && !done[n-groups]:
			t.Fatalf("message %d succeeded before %d, which is ahead of it in its group", n, n-groups)
		default:
			done[n] = true
			uniqueCount++
		}
	}
	is.Equal(uniqueCount, total) // none is lost
	t.Logf("%d messages in %d groups, %d kills, %v: %d were processed again; %+v", total, groups, kills, elapsed.Round(time.Millisecond), duplicateCount, queue.Stats())
}
