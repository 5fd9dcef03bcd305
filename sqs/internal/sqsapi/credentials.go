package sqsapi

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// minInvalidationInterval limits the refreshes of a provider that keeps returning credentials which SQS rejects.
const minInvalidationInterval = time.Second

// credentialsError marks an error of the credentials provider. Without it, an error response from STS could not be
// distinguished from one from SQS.
type credentialsError struct{ cause error }

func (e *credentialsError) Error() string { return "retrieving credentials: " + e.cause.Error() }
func (e *credentialsError) Unwrap() error { return e.cause }

// credentialsProvider marks the errors of the user's provider, forwards the optional methods that the SDK calls, and refreshes
// credentials that SQS has rejected as expired.
type credentialsProvider struct {
	provider      aws.CredentialsProvider
	rejected      atomic.Pointer[aws.Credentials] // until the next Retrieve
	invalidatedAt atomic.Pointer[time.Time]
}

func (p *credentialsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := p.provider.Retrieve(ctx)
	if err == nil && p.invalidateIfRejected(credentials) {
		credentials, err = p.provider.Retrieve(ctx)
	}
	if err != nil {
		return credentials, &credentialsError{err}
	}
	return credentials, nil
}

// invalidateIfRejected empties a cache that has returned the rejected credentials as valid. The SDK's cache acts on
// InvalidateCredentials only for some of its own providers, and not for a custom or a process provider.
func (p *credentialsProvider) invalidateIfRejected(credentials aws.Credentials) bool {
	rejected := p.rejected.Load()
	if rejected == nil || !p.rejected.CompareAndSwap(rejected, nil) || credentials != *rejected || credentials.Expired() {
		return false
	}
	cache, isCache := p.provider.(interface{ Invalidate() })
	if last := p.invalidatedAt.Load(); !isCache || last != nil && time.Since(*last) < minInvalidationInterval {
		return false
	}
	p.invalidatedAt.Store(new(time.Now()))
	cache.Invalidate()
	return true
}

func (p *credentialsProvider) InvalidateCredentials(rejected aws.Credentials) {
	if cache, ok := p.provider.(interface{ InvalidateCredentials(aws.Credentials) }); ok {
		cache.InvalidateCredentials(rejected)
	}
	p.rejected.Store(&rejected)
}

func (p *credentialsProvider) ProviderSources() []aws.CredentialSource {
	if source, ok := p.provider.(aws.CredentialProviderSource); ok {
		return source.ProviderSources()
	}
	return nil
}
