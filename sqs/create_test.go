package sqs_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestCreateQueueAppliesItsSettingsAndIsIdempotent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := sqstest.New()
		client := server.Client()
		server.SetFault(func(c sqstest.Call) sqstest.Fault { return map[int]sqstest.Fault{1: {Code: "InternalError"}}[c.N] })
		_, err := sqs.CreateQueue(t.Context(), client, "dead.fifo", sqs.QueueConfig{})
		is.NoErr(err)
		config := sqs.QueueConfig{Visibility: 2 * time.Second, ContentDeduplication: true, DeadLetterQueue: "dead.fifo", MaxReceives: 2}
		url, err := sqs.CreateQueue(t.Context(), client, "q.fifo", config)
		is.NoErr(err)
		secondURL, err := sqs.CreateQueue(t.Context(), client, "q.fifo", config)
		is.NoErr(err)
		is.Equal(secondURL, url)

		server.Queue("q.fifo").Send("same", "same")
		for _, expected := range []int{1, 1, 0} {
			out, err := client.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{QueueUrl: &url, MaxNumberOfMessages: 10})
			is.NoErr(err)
			is.Equal(len(out.Messages), expected)
			time.Sleep(3 * time.Second)
		}
		is.Equal(server.Queue("dead.fifo").Stats().Visible, 1)
	})
}

func TestCreateQueueCorrectsClockSkew(t *testing.T) {
	for _, offset := range []time.Duration{20 * time.Minute, -20 * time.Minute} {
		is := is.New(t)
		server := sqstest.New()
		server.CreateQueue("dead", sqstest.QueueConfig{})
		server.SetClockOffset(offset)
		_, err := sqs.CreateQueue(t.Context(), server.Client(), "q", sqs.QueueConfig{DeadLetterQueue: "dead"})
		is.NoErr(err)
		is.True(server.Queue("q") != nil)
	}
}

func TestCreateQueueNamesAnInvalidSettingAndCreatesNothing(t *testing.T) {
	is := is.New(t)
	server := sqstest.New()
	for expected, config := range map[string]sqs.QueueConfig{
		"whole seconds":           {Visibility: time.Millisecond},
		"end the name in .fifo":   {ContentDeduplication: true},
		"needs a DeadLetterQueue": {MaxReceives: 3},
		"1 to 1,000":              {DeadLetterQueue: "dead", MaxReceives: -1},
		"FIFO, or neither":        {DeadLetterQueue: "dead.fifo"},
		`queue "dead"`:            {DeadLetterQueue: "dead"},
	} {
		if _, err := sqs.CreateQueue(t.Context(), server.Client(), "q", config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
	_, err := sqs.CreateQueue(t.Context(), server.Client(), "http://sqs.test/1/q", sqs.QueueConfig{})
	is.True(strings.Contains(err.Error(), "not a URL"))
	is.True(server.Queue("q") == nil)
}
