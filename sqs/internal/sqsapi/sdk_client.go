package sqsapi

import (
	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// deriveClient returns a copy of the user's client that makes one attempt of each call, through http.
func deriveClient(options awssqs.Options, http *httpClient) *awssqs.Client {
	// The SDK's retries would be missing from the request counts, and they share one quota, which failing receives
	// could exhaust when deletes need it.
	options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
	options.DisableMessageChecksumValidation = true // see isChecksumValid
	options.HTTPClient = http
	if options.Credentials != nil {
		options.Credentials = &credentialsProvider{provider: options.Credentials}
	}
	return newClientWithOptions(options)
}

// newClientWithOptions restores options after [awssqs.New] has applied its defaults, which overwrite some fields.
func newClientWithOptions(options awssqs.Options) *awssqs.Client {
	return awssqs.New(options, func(o *awssqs.Options) { *o = options })
}
