package sqsapi

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// requestSigner builds the direct transport's requests, and signs them with the client's signer.
type requestSigner struct {
	signer      awssqs.HTTPSignerV4
	template    requestTemplate
	lastReceive atomic.Pointer[signedReceive]
}

// signedReceive is a request and all that its signature depends on. A signature states the time in whole seconds, and
// the receives of a standard queue have equal bodies, so one signature serves all the receives of a second.
type signedReceive struct {
	body        []byte
	credentials aws.Credentials
	unixSeconds int64
	request     *http.Request
}

// signRequest returns a request that is signed for body but does not contain it. The caller owns it.
func (s *requestSigner) signRequest(ctx context.Context, target string, body []byte, credentials aws.Credentials, signingTime time.Time) (*http.Request, error) {
	if target != receiveTarget {
		return s.buildRequest(ctx, target, body, credentials, signingTime)
	}
	last := s.lastReceive.Load()
	if last == nil || last.unixSeconds != signingTime.Unix() || last.credentials != credentials || !bytes.Equal(last.body, body) {
		request, err := s.buildRequest(ctx, target, body, credentials, signingTime)
		if err != nil {
			return nil, err
		}
		last = &signedReceive{bytes.Clone(body), credentials, signingTime.Unix(), request}
		s.lastReceive.Store(last)
	}
	return last.request.Clone(ctx), nil
}

func (s *requestSigner) buildRequest(ctx context.Context, target string, body []byte, credentials aws.Credentials, signingTime time.Time) (*http.Request, error) {
	request := &http.Request{Method: http.MethodPost, URL: new(s.template.url), Header: s.template.header.Clone(), ContentLength: int64(len(body))}
	request.Header[targetHeader] = []string{target}
	payloadHash := sha256.Sum256(body)
	err := s.signer.SignHTTP(ctx, credentials, request, hex.EncodeToString(payloadHash[:]), s.template.signingName, s.template.signingRegion, signingTime)
	if err != nil {
		return nil, fmt.Errorf("signing the request: %w", err)
	}
	return request, nil
}
