// Package s3body transfers large message bodies through S3, in the format of AWS's extended clients for Java and
// Python: the body is an object, and the message points to it. Only programs that import it compile the S3 client.
//
// A sender passes [Store.Offload] to its producer or sink. A receiver passes [Store.Weigh] to its source, and maps
// the messages through [Store.Fetch].
package s3body

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	defaultThreshold = 256 << 10
	defaultMaxSize   = 64 << 20
	defaultTimeout   = time.Minute
	maxSizeLimit     = 1 << 30 // so that sums of sizes fit a 32-bit int
	maxPrefixLength  = 988     // S3's 1,024 bytes, minus a UUID
)

var prefixPattern = regexp.MustCompile(`^([\w-][\w./-]*)?$`)

// Config configures a [Store]. A zero field selects its default.
type Config struct {
	// Buckets lists the buckets that may be read, since any sender can write a pointer. Bodies are written to the
	// first. At least one is required.
	Buckets []string
	// Prefix is prepended to the key of each object that is written.
	Prefix string
	// Threshold is the size of body and attributes, in bytes, above which a body is written to S3. The default is
	// 256 KiB, as in the extended clients; 1 offloads every body.
	Threshold int
	// MaxSize is the largest body, in bytes, that is written or read: 64 MiB by default, and 1 GiB at most.
	MaxSize int
	// Timeout limits each S3 call, including its retries and its transfer. The default is a minute.
	Timeout time.Duration
	// Remove deletes a fetched object after SQS has confirmed its message's deletion. By default only the bucket's
	// lifecycle rules delete objects.
	//
	// Set it only if this queue is the object's only reader. An object is still kept if its pointer came in an
	// SNS envelope, was split or batched before it was fetched, was dead-lettered, or was forwarded by a sender
	// that has [Store.Offload]. SNS raw message delivery cannot be detected, so do not set Remove with it.
	Remove bool
}

// Store writes and reads bodies. It is safe for concurrent use.
type Store struct {
	client *s3.Client
	config Config
}

// New returns a store. It makes no request, so a missing bucket fails the first message that needs it.
func New(client *s3.Client, config Config) (*Store, error) {
	if client == nil {
		return nil, errors.New("s3body: client is nil: pass one from the SDK's s3.NewFromConfig")
	}
	if err := config.validateFields(); err != nil {
		return nil, fmt.Errorf("s3body: %w", err)
	}
	config.Buckets = slices.Clone(config.Buckets)
	config.Threshold = cmp.Or(config.Threshold, defaultThreshold)
	config.MaxSize = cmp.Or(config.MaxSize, defaultMaxSize)
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	return &Store{client, config}, nil
}

func (c Config) validateFields() error {
	switch {
	case len(c.Buckets) == 0 || slices.Contains(c.Buckets, ""):
		return fmt.Errorf("Config.Buckets is %q: list at least one bucket, and no empty name", c.Buckets)
	case len(c.Prefix) > maxPrefixLength || !prefixPattern.MatchString(c.Prefix) || strings.Contains(c.Prefix, "..") || hasDotSegment(c.Prefix+"x"):
		return fmt.Errorf("Config.Prefix is %q: use at most %d letters, digits and ./_-, with no leading dot or slash, and no .. or /./",
			c.Prefix, maxPrefixLength)
	case c.Threshold < 0:
		return fmt.Errorf("Config.Threshold is %d: use a positive size, or 0 for the default", c.Threshold)
	case c.Timeout < 0:
		return fmt.Errorf("Config.Timeout is %v: use a positive duration, or 0 for the default", c.Timeout)
	case c.MaxSize < 0 || c.MaxSize > maxSizeLimit:
		return fmt.Errorf("Config.MaxSize is %d: use 1 to %d, or 0 for the default", c.MaxSize, maxSizeLimit)
	}
	return nil
}
