package sqsapi

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

const (
	fifoSuffix    = ".fifo"
	maxNameLength = 80
)

var (
	namePattern    = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.fifo)?$`)
	accountPattern = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	regionPattern  = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+$`)
)

// Ref is a parsed queue name, URL or ARN.
type Ref struct {
	Name    string // such as "orders.fifo"
	Account string // empty unless the reference is an ARN
	Region  string // empty unless an ARN or the URL's host contains it
	url     string // empty unless the reference is a URL
}

// IsFIFO reports whether the queue is a FIFO queue.
func (r Ref) IsFIFO() bool { return strings.HasSuffix(r.Name, fifoSuffix) }

// ParseRef parses a queue's name, URL or ARN.
func ParseRef(queue string) (Ref, error) {
	queue = strings.TrimSpace(queue)
	var (
		ref Ref
		err error
	)
	switch {
	case queue == "":
		return Ref{}, errors.New("no queue given: pass a queue's name, URL or ARN")
	case strings.HasPrefix(queue, "arn:"):
		ref, err = parseARN(queue)
	case strings.Contains(queue, "/"):
		ref, queue, err = parseURL(queue)
	default:
		ref.Name = queue
	}
	if err == nil {
		err = validateName(ref.Name)
	}
	if err != nil {
		return Ref{}, fmt.Errorf("queue %.200q: %w", queue, err)
	}
	return ref, nil
}

func validateName(name string) error {
	switch {
	case !namePattern.MatchString(name):
		return errors.New("a queue's name has only letters, digits, '-' and '_', and may end in .fifo")
	case len(name) > maxNameLength:
		return fmt.Errorf("a queue's name has at most %d characters, and this has %d", maxNameLength, len(name))
	}
	return nil
}

func parseARN(arn string) (Ref, error) {
	parts := strings.Split(arn, ":")
	if len(parts) > 2 && parts[2] != "sqs" {
		return Ref{}, fmt.Errorf("this is an ARN of the service %.20q: pass the ARN of an SQS queue", parts[2])
	}
	if len(parts) != 6 || parts[1] == "" || parts[3] == "" || !accountPattern.MatchString(parts[4]) {
		return Ref{}, errors.New("a queue's ARN has the form arn:aws:sqs:REGION:ACCOUNT:NAME")
	}
	return Ref{Region: parts[3], Account: parts[4], Name: parts[5]}, nil
}

// parseURL also returns the text to show in an error, which has no password.
func parseURL(text string) (ref Ref, redactedText string, err error) {
	errFormat := errors.New("a queue's URL has the form https://sqs.REGION.amazonaws.com/ACCOUNT/NAME")
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil {
		return Ref{}, text[strings.LastIndexByte(text, '@')+1:], errFormat
	}
	if strings.Contains(u.Host, "console.aws") {
		return Ref{}, u.Redacted(), errors.New("this is a page of the AWS console: pass the URL or ARN that the page shows")
	}
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	if !isHTTP || u.Host == "" || u.Path == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return Ref{}, u.Redacted(), errFormat
	}
	ref = Ref{
		Name:   u.Path[strings.LastIndexByte(u.Path, '/')+1:],
		Region: parseHostRegion(strings.ToLower(u.Hostname())),
		url:    u.String(),
	}
	// The path of an emulator has any format, but that of AWS always contains the account.
	if ref.Region != "" && strings.Count(u.Path, "/") < 2 {
		return Ref{}, text, errFormat
	}
	return ref, text, nil
}

// parseHostRegion finds the region in a current, FIPS, VPC or legacy host name.
func parseHostRegion(host string) string {
	if host == "queue.amazonaws.com" {
		return "us-east-1"
	}
	labels := strings.Split(host, ".")
	for i := 1; i < len(labels); i++ {
		previous, label := labels[i-1], labels[i]
		switch {
		case (previous == "sqs" || previous == "sqs-fips") && regionPattern.MatchString(label):
			return label
		case label == "queue" && regionPattern.MatchString(previous):
			return previous
		}
	}
	return ""
}
