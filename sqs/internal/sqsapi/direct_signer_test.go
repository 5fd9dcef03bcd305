package sqsapi

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/matryer/is"
)

type countingSigner struct{ callCount int }

func (s *countingSigner) SignHTTP(ctx context.Context, credentials aws.Credentials, request *http.Request, hash, name, region string, at time.Time, _ ...func(*v4.SignerOptions)) error {
	s.callCount++
	return v4.NewSigner().SignHTTP(ctx, credentials, request, hash, name, region, at)
}

func TestSignatureIsReusedOnlyForAnEqualReceive(t *testing.T) {
	is := is.New(t)
	template := requestTemplate{header: http.Header{}, signingName: "sqs", signingRegion: "us-east-1"}
	counter := new(countingSigner)
	signer := &requestSigner{signer: counter, template: template}
	target, body, credentials, signingTime := receiveTarget, []byte(`{"a":1}`), aws.Credentials{AccessKeyID: "id"}, time.Unix(1e9, 0)

	for _, step := range []struct {
		change   func()
		isReused bool
	}{
		{func() {}, false},
		{func() {}, true},
		{func() { signingTime = signingTime.Add(999 * time.Millisecond) }, true},
		{func() { signingTime = signingTime.Add(time.Millisecond) }, false},
		{func() { signingTime = signingTime.Add(-time.Hour) }, false},
		{func() { body[5] = '2' }, false}, // in place, as a pooled buffer changes
		{func() { credentials.SessionToken = "token" }, false},
		{func() { credentials.SecretAccessKey = "secret" }, false},
		{func() { target = targetPrefix + "DeleteMessageBatch" }, false},
	} {
		step.change()
		counter.callCount = 0
		request, err := signer.signRequest(t.Context(), target, body, credentials, signingTime)
		is.NoErr(err)
		is.Equal(counter.callCount == 0, step.isReused)

		expected, err := signer.buildRequest(t.Context(), target, body, credentials, signingTime)
		is.NoErr(err)
		is.Equal(request.Header, expected.Header)
		request.Header["Authorization"][0] = "modified by an HTTP client"
	}
}
