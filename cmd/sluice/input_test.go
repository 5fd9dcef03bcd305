package main

import (
	"context"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestSendRestoresTheMessagesThatPeekPrinted(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const body = "{\n  \"text\": \"\u009b2J \u202e \U000E0041 é\"\n}"
		f.in.Put(sqstest.Message{Body: body, GroupID: "acme", Attributes: map[string]types.MessageAttributeValue{
			"raw": {DataType: new("Binary.gzip"), BinaryValue: []byte{255}},
		}})
		f.Equal(f.runCommand("peek in"), exitSuccess)
		printed := f.stdout.String()
		f.True(strings.Contains(printed, `\u009b2J \u202e \udb40\udc41 é`))

		f.stdin = strings.NewReader(printed)
		f.Equal(f.runCommand("send in.fifo"), exitSuccess)
		sent := f.fifo.Messages()[0]
		f.Equal([]string{sent.Body, sent.GroupID, *sent.Attributes["raw"].DataType}, []string{body, "acme", "Binary.gzip"})
		f.Equal(sent.Attributes["raw"].BinaryValue, []byte{255})

		f.stdin = strings.NewReader(printed)
		f.Equal(f.runCommand("send --raw out"), exitSuccess)
		f.Equal(listBodies(f.out), []string{strings.TrimSpace(printed)})
	})
}

func TestSendSplitsInputIntoMessages(t *testing.T) {
	for input, expectedBodies := range map[string][]string{
		"{\n  \"a\": \"}\"\n}\n[\r\n  1,\r\n\r\n  2\r\n]\r\nx": {"{\n  \"a\": \"}\"\n}", "[\n  1,\n\n  2\n]", "x"},
		"{\"a\": 1,\n \"b\": 2}\n":                             {"{\"a\": 1,\n \"b\": 2}"},
		"\uFEFFa\r\n\uFEFF\r\n\uFEFFb\r\n":                     {"a", "b"},
		"[INFO] started\n{not JSON\n{\"a\": \"cut\n":           {"[INFO] started", "{not JSON", `{"a": "cut`},
		`{"id":"1","body":"b","receiveCount":1,"other":2}`:     {`{"id":"1","body":"b","receiveCount":1,"other":2}`},
		"{\n \"id\":\"1\",\"body\":\"b\",\"receiveCount\":1}":  {"b"},
	} {
		runWithFixture(t, func(f *fixture) {
			f.stdin = strings.NewReader(input)
			f.Equal(f.runCommand("send in.fifo"), exitSuccess)
			f.Equal(listBodies(f.fifo), expectedBodies)
		})
	}
}

func TestSendRejectsAmbiguousInput(t *testing.T) {
	for input, expectedText := range map[string]string{
		"{\n  \"a\": 1\n":          "invalid at line 5",
		"{\"a\": 1\n{\"a\": 2}\n":  "invalid at line 5",
		"{\n},\n":                  "other text on line 5",
		"{\"a\":1}\uFEFF{\"a\":2}": "byte order mark",
	} {
		runWithFixture(t, func(f *fixture) {
			f.stdin = strings.NewReader("[\n1\n]\n" + input)
			f.Equal(f.runCommand("send in"), exitFailure)
			f.assertLogged(expectedText)
			f.assertLogged("resume from line 4\n")
			f.Equal(listBodies(f.in), []string{"[\n1\n]"})
		})
	}
}

func TestSendDoesNotWaitForInputAfterADocument(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		reader, writer := io.Pipe()
		defer writer.Close()
		f.stdin = io.MultiReader(strings.NewReader("{\n}\n"), reader)
		f.interruptAfter(time.Second)
		f.Equal(f.runCommand("send in"), exitInterrupted)
		f.Equal(listBodies(f.in), []string{"{\n}"})
	})
}

type closedPipe struct{}

func (closedPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestClosedOutputIsNotAFailure(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.in.Send(listNumbers(300)...)
		env := &environment{nil, closedPipe{}, &f.diagnostics, func(context.Context, awsFlags) (*awssqs.Client, error) { return f.server.Client(), nil }}
		for _, commandLine := range []string{"peek in", "redrive --dry-run in out"} {
			f.Equal(env.runCommand(f.ctx, strings.Fields(commandLine)), exitSuccess)
			f.Equal(f.in.Stats().Visible, 300)
		}
		f.server.SetFault(sqstest.Deny("ChangeMessageVisibility"))
		f.Equal(env.runCommand(f.ctx, strings.Fields("redrive --dry-run in out")), exitFailure)
	})
}

func TestServePlansDeadLetterQueuesBeforeTheirSources(t *testing.T) {
	is := is.New(t)
	is.Equal(planQueues([]string{"a", "a-dead", "b.fifo"}, sqs.QueueConfig{MaxReceives: 3}), []queuePlan{
		{name: "a-dead"}, {name: "b-dead.fifo"},
		{"a", sqs.QueueConfig{DeadLetterQueue: "a-dead", MaxReceives: 3}}, {"b.fifo", sqs.QueueConfig{DeadLetterQueue: "b-dead.fifo", MaxReceives: 3}},
	})
	shared := sqs.QueueConfig{DeadLetterQueue: "dlq"}
	is.Equal(planQueues([]string{"a", "dlq", "b"}, shared), []queuePlan{{name: "dlq"}, {"a", shared}, {"b", shared}})
}
