package s3body_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/stream"
)

func wrapInSNS(m sqs.Message) string {
	return fmt.Sprintf(`{"Type":"Notification","TopicArn":"arn","Message":%q,"MessageAttributes":`+
		`{"ExtendedPayloadSize":{"Type":"Number","Value":%q}}}`, m.Body, m.Attributes["ExtendedPayloadSize"].Value)
}

func TestFetchResolvesPointerOnlyWithASizeAttribute(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		m := env.putObject("partner", "hello", "5")
		for name, expected := range map[string]string{"ExtendedPayloadSize": "hello", "SQSLargePayloadSize": "hello", "size": m.Body} {
			m.Attributes = map[string]sqs.Attribute{name: sqs.NumberAttribute(5)}
			actual, err := env.store.Fetch(env.ctx, m)
			env.NoErr(err)
			env.Equal(actual.Body, expected)
			env.Equal(actual.Attributes == nil, expected == "hello")
			env.Equal(len(m.Attributes), 1) // other copies of the message share the map
		}
	})
}

func TestUnlistedBucketGetsNoRequest(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		m := env.putObject("private", "hello", "5")
		env.s3.requestCount.Store(0)
		_, err := env.store.Fetch(env.ctx, m)
		env.True(stream.IsPermanent(err))
		env.Equal(env.s3.requestCount.Load(), int64(0))
	})
}

func TestDeclaredSizeCannotBypassMaxSizeOrWeight(t *testing.T) {
	runInEnv(t, s3body.Config{MaxSize: 1000}, func(env *testEnv) {
		for _, env.s3.omitsContentLength = range []bool{false, true} {
			for _, c := range []struct {
				size         int
				declaredSize string
				isAccepted   bool
			}{
				{1000, "1000", true}, {1000, "invalid", true}, {1000, "-1", true}, {10, "500", true},
				{1001, "1001", false}, {1001, "1000", false}, {1001, "0", false}, {500, "10", false}, {10, "9223372036854775807", false},
			} {
				m := env.putObject("bodies", strings.Repeat("x", c.size), c.declaredSize)
				actual, err := env.store.Fetch(env.ctx, m)
				env.Equal(err == nil, c.isAccepted)
				env.Equal(stream.IsPermanent(err), !c.isAccepted)
				env.True(env.store.Weigh(m) >= len(actual.Body) && env.store.Weigh(m) < 1200)
			}
		}
	})
}

func TestPointerInAnEnvelopeIsWeighed(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		body := wrapInSNS(env.putObject("bodies", "x", "5000"))
		for _, body := range []string{body, strings.Replace(body, "Size", `\u0053ize`, 1)} {
			env.Equal(env.store.Weigh(sqs.Message{Body: body}), len(body)+5000)
		}
	})
}

func TestMissingObjectIsPermanentAndTimeoutIsNot(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		m := env.putObject("bodies", "hello", "5")
		m.Body = `{"s3BucketName":"bodies","s3Key":"missing"}`
		_, err := env.store.Fetch(env.ctx, m)
		env.True(stream.IsPermanent(err))

		env.s3.blockedMethod = http.MethodGet
		_, err = env.store.Fetch(env.ctx, m)
		env.True(errors.Is(err, context.DeadlineExceeded) && !stream.IsPermanent(err))
	})
}
