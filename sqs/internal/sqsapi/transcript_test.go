package sqsapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	"github.com/matryer/is"
)

// transcript records requests and results in a form that is equal for equivalent calls.
type transcript struct {
	t     *testing.T
	lines []string
}

func (tr *transcript) record(format string, args ...any) {
	tr.lines = append(tr.lines, fmt.Sprintf(format, args...))
}

func (tr *transcript) recordError(err error) {
	if err == nil {
		tr.record("no error")
		return
	}
	e := findError(err)
	apiErr, _ := errors.AsType[smithy.APIError](err)
	tr.record("error origin=%d kind=%d code=%q throttled=%v timedOut=%v deadline=%v type=%T text=%q",
		e.Origin, e.Kind, e.Code, e.throttled, e.timedOut, errors.Is(err, context.DeadlineExceeded), apiErr, err.Error())
}

func formatMessage(m ReceivedMessage) string {
	slices.SortFunc(m.Attributes, func(a, b Attribute) int { return cmp.Compare(a.Name, b.Name) })
	sentAt, firstReceivedAt := m.SentAt.UnixMilli(), m.FirstReceivedAt.UnixMilli()
	m.SentAt, m.FirstReceivedAt = time.Time{}, time.Time{}
	return fmt.Sprintf("%#v %d %d", m, sentAt, firstReceivedAt)
}

var authorizationPattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request, SignedHeaders=[^,]+`)

// wrapClient records each request, and verifies its signature.
func (tr *transcript) wrapClient(client awssqs.HTTPClient) awssqs.HTTPClient {
	return stubClient(func(request *http.Request) (*http.Response, error) {
		is := is.New(tr.t)
		body, err := io.ReadAll(request.Body)
		is.NoErr(err)
		is.Equal(request.ContentLength, int64(len(body)))
		request.Body = io.NopCloser(bytes.NewReader(body))
		var decodedBody map[string]any
		is.NoErr(json.Unmarshal(body, &decodedBody))

		authorization := authorizationPattern.FindStringSubmatch(request.Header.Get("Authorization"))
		signingTime, err := time.Parse("20060102T150405Z", request.Header.Get("X-Amz-Date"))
		is.NoErr(err)
		expected := request.Clone(request.Context())
		credentials := aws.Credentials{AccessKeyID: authorization[1], SecretAccessKey: "secret-" + authorization[1]}
		is.NoErr(v4.NewSigner().SignHTTP(request.Context(), credentials, expected,
			fmt.Sprintf("%x", sha256.Sum256(body)), authorization[3], authorization[2], signingTime))
		is.Equal(request.Header.Get("Authorization"), expected.Header.Get("Authorization"))

		// The members' order differs, so the signatures themselves differ too. Only the SDK sends sdkRetryHeaders.
		header := request.Header.Clone()
		header.Set("Authorization", authorization[0])
		for _, name := range sdkRetryHeaders {
			header.Del(name)
			header.Set("Authorization", strings.Replace(header.Get("Authorization"), strings.ToLower(name)+";", "", 1))
		}
		tr.record("%s %s host=%q", request.Method, request.URL, request.Host)
		tr.record("header %q", header)
		tr.record("body %#v", decodedBody)
		return client.Do(request)
	})
}

// rotatingCredentials returns new session credentials from each call. It opts in to the cache's invalidation.
type rotatingCredentials struct {
	callCount       int
	failureInterval int // if positive, every such call fails
}

func (c *rotatingCredentials) Retrieve(context.Context) (aws.Credentials, error) {
	if c.callCount++; c.failureInterval > 0 && c.callCount%c.failureInterval == 0 {
		return aws.Credentials{}, &smithy.GenericAPIError{Code: "IDPCommunicationError"}
	}
	id := fmt.Sprint("key", c.callCount)
	return aws.Credentials{
		AccessKeyID: id, SecretAccessKey: "secret-" + id, SessionToken: "token-" + id,
		CanExpire: true, Expires: time.Now().Add(30 * time.Minute),
	}, nil
}

func (*rotatingCredentials) UsesRefreshLifecycle() bool { return true }

func (*rotatingCredentials) ProviderSources() []aws.CredentialSource {
	return []aws.CredentialSource{aws.CredentialSourceSTSAssumeRole}
}

// newCredentialsProvider returns a static, a cached or an uncached and unreliable provider, for variants 0 to 2.
func newCredentialsProvider(variant int) aws.CredentialsProvider {
	return []aws.CredentialsProvider{
		aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "static", SecretAccessKey: "secret-static"}, nil
		}),
		aws.NewCredentialsCache(&rotatingCredentials{}),
		aws.CredentialsProviderFunc((&rotatingCredentials{failureInterval: 7}).Retrieve),
	}[variant]
}
