package s3body_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestOnlyMessagesOverTheThresholdBecomePointers(t *testing.T) {
	runInEnv(t, s3body.Config{Prefix: "in/"}, func(env *testEnv) {
		atLimit := sqs.Outgoing{Body: strings.Repeat("x", 262144)}
		env.NoErr(env.sendMessages("in", atLimit))
		env.Equal(env.countObjects(), 0)
		env.NoErr(env.sendMessages("in", atLimit.With("a", sqs.StringAttribute("b"))))
		env.Equal(env.countObjects(), 1)

		m := env.queue.Messages()[1]
		env.True(regexp.MustCompile(`^\["software.amazon.payloadoffloading.PayloadS3Pointer",` +
			`\{"s3BucketName":"bodies","s3Key":"in/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"\}\]$`).MatchString(m.Body))
		size := m.Attributes["SQSLargePayloadSize"]
		env.Equal([]string{*size.DataType, *size.StringValue, *m.Attributes["a"].StringValue}, []string{"Number", "262144", "b"})
	})
}

func TestInvalidMessageLeavesNoObject(t *testing.T) {
	runInEnv(t, s3body.Config{MaxSize: len(largeBody)}, func(env *testEnv) {
		withTenAttributes := sqs.Outgoing{Body: largeBody}
		for i := range 10 {
			withTenAttributes = withTenAttributes.With(fmt.Sprint("a", i), sqs.NumberAttribute(i))
		}
		reserved := sqs.Outgoing{Body: "text"}.With("ExtendedPayloadSize", sqs.NumberAttribute(4))
		for _, o := range []sqs.Outgoing{withTenAttributes, reserved, {Body: largeBody + "x"}, {Body: largeBody, Delay: time.Hour}} {
			env.True(errors.Is(env.sendMessages("in", o), sqs.ErrInvalidMessage))
		}
		env.Equal(env.s3.requestCount.Load(), int64(0))
	})
}

func TestUploadTimeoutFailsOnlyItsMessage(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		env.s3.blockedMethod = http.MethodPut
		env.True(errors.Is(env.sendMessages("in", sqs.Outgoing{Body: largeBody}, sqs.Outgoing{Body: "small"}), context.DeadlineExceeded))
		env.Equal(len(env.queue.Messages()), 1)
	})
}

func TestFIFODeduplicatesAsItWouldWithoutS3(t *testing.T) {
	plain := sqs.Outgoing{Body: "same", GroupID: "g"}
	forwarded := sqs.Message{Body: "same", GroupID: "g", DeduplicationID: "old"}.Forward()
	for name, c := range map[string]struct {
		contentDeduplication bool
		first, second        sqs.Outgoing
		expectedCount        int
	}{
		"equal content":   {true, plain, plain, 1},
		"other content":   {true, plain, sqs.Outgoing{Body: "other", GroupID: "g"}, 2},
		"explicit id":     {true, plain, sqs.Outgoing{Body: "same", GroupID: "g", DeduplicationID: "explicit"}, 2},
		"forwarded":       {true, forwarded, forwarded, 2},
		"queue needs ids": {false, plain, plain, 2},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, s3body.Config{Threshold: 1}, func(env *testEnv) {
				q := env.server.CreateQueue("q.fifo", sqstest.QueueConfig{ContentDeduplication: c.contentDeduplication})
				env.NoErr(env.sendMessages("q.fifo", c.first, c.second))
				env.Equal(len(q.Messages()), c.expectedCount)
				env.Equal(env.countObjects(), 2)
			})
		})
	}
}

func TestInvalidConfigErrorNamesItsField(t *testing.T) {
	is := is.New(t)
	client, _ := newFakeS3()
	buckets := []string{"b"}
	for field, configs := range map[string][]s3body.Config{
		"Buckets":   {{}, {Buckets: []string{""}}},
		"Prefix":    {{Buckets: buckets, Prefix: "/a"}, {Buckets: buckets, Prefix: "a..b"}, {Buckets: buckets, Prefix: "a/./"}, {Buckets: buckets, Prefix: "a b"}},
		"MaxSize":   {{Buckets: buckets, MaxSize: -1}, {Buckets: buckets, MaxSize: 1<<30 + 1}},
		"Threshold": {{Buckets: buckets, Threshold: -1}},
		"Timeout":   {{Buckets: buckets, Timeout: -1}},
	} {
		for _, config := range configs {
			_, err := s3body.New(client, config)
			is.True(strings.Contains(fmt.Sprint(err), field))
		}
	}
}
