package sqsapi

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// requestTemplate holds the parts of a request that are the same for every call of one client.
type requestTemplate struct {
	url                        url.URL
	header                     http.Header
	signingName, signingRegion string
}

// sdkRetryHeaders relate the attempts of the SDK's retry loop to each other. The direct transport has no such loop,
// and omits them.
var sdkRetryHeaders = []string{"Amz-Sdk-Invocation-Id", "Amz-Sdk-Request"}

var errTemplateCaptured = errors.New("the request template is captured")

// captureRequestTemplate runs one SDK operation as far as the signer, without retrieving credentials or sending
// anything. So the endpoint rules, the signing scope and the user agent are the SDK's own, and are not reimplemented.
func captureRequestTemplate(options awssqs.Options) (template requestTemplate, ok bool) {
	options.Credentials = emptyCredentialsProvider{options.Credentials.(*credentialsProvider)}
	options.HTTPSignerV4, options.AuthSchemes = &template, nil
	_, err := newClientWithOptions(options).DeleteMessageBatch(context.Background(),
		&awssqs.DeleteMessageBatchInput{QueueUrl: new(""), Entries: []types.DeleteMessageBatchRequestEntry{}})
	return template, errors.Is(err, errTemplateCaptured)
}

// SignHTTP fills t from an unsigned request, and aborts the operation.
func (t *requestTemplate) SignHTTP(_ context.Context, _ aws.Credentials, request *http.Request, _, name, region string, _ time.Time, _ ...func(*v4.SignerOptions)) error {
	*t = requestTemplate{*request.URL, request.Header.Clone(), name, region}
	for _, name := range slices.Concat(sdkRetryHeaders, []string{targetHeader, "Content-Length"}) {
		t.header.Del(name)
	}
	return errTemplateCaptured
}

// emptyCredentialsProvider keeps the provider's sources, which the user agent lists.
type emptyCredentialsProvider struct{ *credentialsProvider }

func (emptyCredentialsProvider) Retrieve(context.Context) (aws.Credentials, error) {
	return aws.Credentials{}, nil
}
