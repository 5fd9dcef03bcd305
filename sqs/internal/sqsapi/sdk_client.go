package sqsapi

import (
	"context"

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
		options.Credentials = credentialsProvider{options.Credentials}
	}
	return newClientWithOptions(options)
}

// newClientWithOptions restores options after [awssqs.New] has applied its defaults, which overwrite some fields.
func newClientWithOptions(options awssqs.Options) *awssqs.Client {
	return awssqs.New(options, func(o *awssqs.Options) { *o = options })
}

// credentialsError marks an error of the credentials provider. Without it, an error response from STS could not be
// distinguished from one from SQS.
type credentialsError struct{ cause error }

func (e *credentialsError) Error() string { return "retrieving credentials: " + e.cause.Error() }
func (e *credentialsError) Unwrap() error { return e.cause }

// credentialsProvider marks the errors of the user's provider, and forwards the optional methods that the SDK calls.
type credentialsProvider struct{ provider aws.CredentialsProvider }

func (p credentialsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := p.provider.Retrieve(ctx)
	if err != nil {
		return credentials, &credentialsError{err}
	}
	return credentials, nil
}

func (p credentialsProvider) InvalidateCredentials(rejected aws.Credentials) {
	if cache, ok := p.provider.(interface{ InvalidateCredentials(aws.Credentials) }); ok {
		cache.InvalidateCredentials(rejected)
	}
}

func (p credentialsProvider) ProviderSources() []aws.CredentialSource {
	if source, ok := p.provider.(aws.CredentialProviderSource); ok {
		return source.ProviderSources()
	}
	return nil
}
