package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

// A fixture runs commands against an emulator with the queues "in", "out" and "in.fifo".
type fixture struct {
	*is.I
	ctx                 context.Context
	server              *sqstest.Server
	in, out, fifo       *sqstest.Queue
	stdin               io.Reader
	stdout, diagnostics strings.Builder
}

// runWithFixture runs test in virtual time, with a round trip of 20 ms.
func runWithFixture(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := sqstest.New()
		server.SetLatency(20 * time.Millisecond)
		f := &fixture{
			I: is.New(t), ctx: t.Context(), server: server,
			in:   server.CreateQueue("in", sqstest.QueueConfig{}),
			out:  server.CreateQueue("out", sqstest.QueueConfig{MaxMessageSize: 1024}),
			fifo: server.CreateQueue("in.fifo", sqstest.QueueConfig{ContentDeduplication: true}),
		}
		defer func() { t.Log(f.diagnostics.String()) }()
		test(f)
	})
}

func (f *fixture) runCommand(commandLine string) (exitCode int) {
	f.stdout.Reset()
	f.diagnostics.Reset()
	env := &environment{f.stdin, &f.stdout, &f.diagnostics, func(context.Context, awsFlags) (*awssqs.Client, error) {
		return f.server.Client(), nil
	}}
	return env.runCommand(f.ctx, strings.Fields(commandLine))
}

func (f *fixture) assertLogged(text string) {
	f.Helper()
	f.True(strings.Contains(f.diagnostics.String(), text))
}

func (f *fixture) interruptAfter(timeout time.Duration) {
	var cancel context.CancelFunc
	f.ctx, cancel = context.WithCancel(f.ctx)
	time.AfterFunc(timeout, cancel)
}

func listBodies(q *sqstest.Queue) (bodies []string) {
	for _, m := range q.Messages() {
		bodies = append(bodies, m.Body)
	}
	return bodies
}

func listNumbers(count int) (numbers []string) {
	for i := range count {
		numbers = append(numbers, strconv.Itoa(i+1))
	}
	return numbers
}

func TestHelpGoesToStandardOutput(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		for commandLine, expectedText := range map[string]string{
			"--help": "Exit codes", "help redrive": "--dry-run", "peek -h": "--limit N", "send q --help": "--group ID", "serve --help": "--port N",
		} {
			f.Equal(f.runCommand(commandLine), exitSuccess)
			f.True(strings.Contains(f.stdout.String(), expectedText))
			f.Equal(f.diagnostics.String(), "")
		}
	})
}

func TestInvalidCommandLineMakesNoRequest(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		for commandLine, expectedText := range map[string]string{
			"": "Usage", "purge": `unknown command "purge"`, "peek": "expected QUEUE", "peek in out": "expected QUEUE",
			"peek --limit 0 in": "--limit is 0", "peek --color in": "not defined", "redrive in": "expected FROM and TO",
			"redrive --match ( in out": `--match is "("`, "redrive --rate NaN in out": "--rate is NaN",
			"redrive -- in out --dry-run": "expected FROM and TO", "send --group é in": `--group is "é"`, "serve --port 65536": "--port is 65536",
			"serve --max-receives 1001 q": "--max-receives is 1001", "serve --max-receives 3": "there are none",
		} {
			f.Equal(f.runCommand(commandLine), exitUsage)
			f.assertLogged(expectedText)
			f.Equal(f.stdout.String(), "")
		}
		f.Equal(f.server.Requests().Total, 0)
	})
}

func TestPeekPrintsOneJSONLineForEachMessage(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.in.Put(sqstest.Message{ID: "1", Body: "a\n<b>", Attributes: map[string]types.MessageAttributeValue{
			"raw": {DataType: new("Binary"), BinaryValue: []byte{255}},
		}})
		f.in.Put(sqstest.Message{ID: "2", Body: "c"})
		f.in.Send("beyond the limit")
		f.Equal(f.runCommand("peek --limit 2 in"), exitSuccess)
		f.Equal(f.stdout.String(), `{"id":"1","body":"a\n<b>","attributes":{"raw":{"type":"Binary","value":"/w=="}},"receiveCount":1,"sentAt":"2000-01-01T00:00:00Z"}
{"id":"2","body":"c","receiveCount":1,"sentAt":"2000-01-01T00:00:00Z"}
`)
		f.Equal(f.in.Stats().Visible, 3)
		f.assertLogged("printed 2 of about 3 messages")

		f.Equal(f.runCommand("peek --limit 3 in"), exitSuccess)
		f.Equal(f.diagnostics.String(), "")
	})
}

func TestHiddenMessagesAreReportedAndFailOnlyRedrive(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.fifo.Send(listNumbers(25)...)
		f.Equal(f.runCommand("peek --limit 100 in.fifo"), exitSuccess)
		f.Equal(strings.Count(f.stdout.String(), "\n"), 10)
		f.assertLogged("about 15")
		f.Equal(f.runCommand("redrive --match ^25$ in.fifo out"), exitIncomplete)
		f.assertLogged("about 15")

		f.server.SetFault(sqstest.Deny("ChangeMessageVisibility"))
		f.Equal(f.runCommand("peek --limit 100 in.fifo"), exitFailure)
	})
}

func TestRedrivePolicyRequiresForce(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.CreateQueue("live", sqstest.QueueConfig{DeadLetterQueue: f.in}).Send("a")
		for _, commandLine := range []string{"peek live", "redrive live out"} {
			f.Equal(f.runCommand(commandLine), exitRedrivePolicy)
			f.assertLogged("--force")
			f.Equal(f.runCommand(commandLine+" --force"), exitSuccess)
		}
		f.Equal(listBodies(f.out), []string{"a"})
	})
}

func TestRedriveMovesWhatItsDryRunPrints(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.in.Send(listNumbers(30)...)
		f.Equal(f.runCommand("redrive --match 7$ in out --dry-run"), exitSuccess)
		f.Equal(strings.Count(f.stdout.String(), `7","receiveCount"`), 3)
		f.Equal(f.in.Stats().Visible, 30)

		f.Equal(f.runCommand("redrive --match 7$ --rate 0.5 in out"), exitSuccess)
		f.assertLogged("so far: examined")
		f.assertLogged("sluice: examined 30, matched 3, moved 3\n")
		f.Equal(f.stdout.String(), "")
		f.Equal([]int{f.in.Stats().Visible, f.out.Stats().Visible}, []int{27, 3})
	})
}

func TestInterruptedRedriveLeavesEveryMessageVisible(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.in.Send(listNumbers(30)...)
		f.interruptAfter(4500 * time.Millisecond)
		f.Equal(f.runCommand("redrive --rate 1 in out"), exitInterrupted)
		f.assertLogged("moved 5\n")
		f.Equal([]int{f.in.Stats().Visible, f.out.Stats().Visible}, []int{25, 5})
	})
}

func TestSendStripsLineEndingsAndKeepsEqualLines(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		longest := strings.Repeat("x", maxBodySize)
		f.stdin = strings.NewReader("\uFEFF" + longest + "\r\nsame\r\n\r\n\nsame\n \nlast")
		f.Equal(f.runCommand("send "+f.fifo.URL()), exitSuccess)
		f.True(listBodies(f.fifo)[0] == longest)
		f.Equal(listBodies(f.fifo)[1:], []string{"same", "same", " ", "last"})
		f.Equal(f.diagnostics.String(), "sluice: sent 5\n")
	})
}

func TestSendBatchesLines(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.stdin = strings.NewReader(strings.Join(listNumbers(2000), "\n"))
		f.Equal(f.runCommand("send --group tenant in"), exitSuccess)
		f.Equal(f.in.Stats().Visible, 2000)
		f.Equal(f.in.Messages()[0].GroupID, "tenant")
		f.True(f.server.Requests().Total < 230)
	})
}

func TestSendStopsAtAnInvalidLine(t *testing.T) {
	for expectedText, input := range map[string]io.Reader{
		"line 3 is longer than":       strings.NewReader(strings.Repeat("x", 2*maxLineSize) + "\nb\n"),
		"line 3: sqs: invalid":        strings.NewReader("\xff\nb\n"),
		"read standard input: broken": io.MultiReader(strings.NewReader("incomplete"), iotest.ErrReader(errors.New("broken"))),
	} {
		runWithFixture(t, func(f *fixture) {
			f.stdin = io.MultiReader(strings.NewReader("\na\n"), input)
			f.Equal(f.runCommand("send in"), exitFailure)
			f.assertLogged(expectedText)
			f.assertLogged("resume from line 3\n")
			f.Equal(listBodies(f.in), []string{"a"})
		})
	}
}

func TestSendNamesTheLineThatTheQueueRejects(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		input := "a\n" + strings.Repeat("x", 1025) + "\nb\n"
		fifo := f.server.CreateQueue("out.fifo", sqstest.QueueConfig{MaxMessageSize: 1024})
		for _, queue := range []string{"out", "out.fifo"} {
			f.stdin = strings.NewReader(input)
			f.Equal(f.runCommand("send "+queue), exitFailure)
			f.assertLogged("sluice: line 2: ")
		}
		f.assertLogged("resume from line 2\n")
		f.Equal(listBodies(fifo), []string{"a"})
	})
}

func TestInterruptedSendReportsExactlyWhereToResume(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.stdin = strings.NewReader(strings.Join(listNumbers(500), "\n"))
		f.interruptAfter(time.Second)
		f.Equal(f.runCommand("send in.fifo"), exitInterrupted)
		sentCount := f.fifo.Stats().Sent
		f.Equal(listBodies(f.fifo), listNumbers(sentCount))
		f.assertLogged("resume from line " + strconv.Itoa(sentCount+1) + "\n")
	})
}

func TestSendDoesNotWaitForMoreInput(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		reader, writer := io.Pipe()
		defer writer.Close()
		f.stdin = io.MultiReader(strings.NewReader("a\n"), reader)
		f.interruptAfter(time.Second)
		f.Equal(f.runCommand("send in"), exitInterrupted)
		f.Equal(listBodies(f.in), []string{"a"})
	})
}

func TestServeAcceptsAClientWithTheStandardConfiguration(t *testing.T) {
	is := is.New(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, serverStdout := io.Pipe()
	exitCode := make(chan int, 1)
	go func() {
		defer serverStdout.Close()
		exitCode <- (&environment{stdout: serverStdout, stderr: io.Discard}).runCommand(ctx, []string{"serve", "--port", "0", "orders", "--max-receives", "1"})
	}()
	endpoint, err := bufio.NewReader(output).ReadString('\n')
	is.NoErr(err)
	endpoint = strings.TrimSpace(endpoint)

	absentFile := filepath.Join(t.TempDir(), "absent")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "",
		"AWS_CONFIG_FILE": absentFile, "AWS_SHARED_CREDENTIALS_FILE": absentFile, "AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL_SQS": endpoint,
	} {
		t.Setenv(name, value)
	}
	var stdout strings.Builder
	env := &environment{strings.NewReader("hello\n"), &stdout, t.Output(), newClient}
	is.Equal(env.runCommand(ctx, []string{"send", "orders"}), exitSuccess)
	is.Equal(env.runCommand(ctx, []string{"peek", "orders"}), exitRedrivePolicy)
	is.Equal(env.runCommand(ctx, []string{"peek", "--force", "--endpoint-url", endpoint, "--limit", "1", endpoint + "/123456789012/orders"}), exitSuccess)
	is.True(strings.Contains(stdout.String(), `"body":"hello"`))
	is.Equal(env.runCommand(ctx, []string{"serve", "--port", endpoint[strings.LastIndexByte(endpoint, ':')+1:]}), exitFailure) // the port is in use

	interrupt()
	is.Equal(<-exitCode, exitSuccess)
}
