package sqstest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// fifoAttributeNames are rejected on a standard queue.
	fifoAttributeNames = []string{"FifoQueue", "ContentBasedDeduplication", "DeduplicationScope", "FifoThroughputLimit"}
	// optionalAttributeNames can be requested from a queue that does not have them.
	optionalAttributeNames = []string{"Policy", "RedrivePolicy", "RedriveAllowPolicy", "KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds"}
)

func (x *exchange) getQueueAttributes() *apiError {
	q := x.queue
	x.server.lock()
	defer x.server.unlock()
	attributes := q.config.Load().formatAttributes(q.fifo)
	attributes["QueueArn"] = q.ARN()
	attributes["CreatedTimestamp"] = strconv.FormatInt(q.createdAt.Add(x.settings.clockOffset).Unix(), 10)
	attributes["LastModifiedTimestamp"] = strconv.FormatInt(q.modifiedAt.Add(x.settings.clockOffset).Unix(), 10)
	attributes["ApproximateNumberOfMessages"] = strconv.Itoa(q.countByState[stateVisible])
	attributes["ApproximateNumberOfMessagesNotVisible"] = strconv.Itoa(q.countByState[stateInFlight])
	attributes["ApproximateNumberOfMessagesDelayed"] = strconv.Itoa(q.countByState[stateDelayed])

	for _, name := range x.AttributeNames {
		if _, found := attributes[name]; !found && name != "All" && !slices.Contains(optionalAttributeNames, name) {
			return newUnknownAttributeError(name)
		}
	}
	if !slices.Contains(x.AttributeNames, "All") {
		maps.DeleteFunc(attributes, func(name, _ string) bool { return !slices.Contains(x.AttributeNames, name) })
	}
	if len(attributes) > 0 {
		x.response.appendValue("Attributes", attributes)
	}
	return nil
}

func (x *exchange) setQueueAttributes() *apiError { return x.queue.updateAttributes(x.Attributes) }

// updateAttributes applies all of attributes or none. The server must be locked.
func (q *Queue) updateAttributes(attributes map[string]string) *apiError {
	config, err := q.config.Load().mergeAttributes(q.server, q.fifo, attributes)
	if err == nil {
		err = config.validateFor(q)
	}
	if err != nil {
		return err
	}
	q.config.Store(&config)
	q.modifiedAt = q.now()
	q.onDeadline() // the retention period may have become shorter
	return nil
}

// mergeAttributes returns a copy of c with attributes, which are in their wire form. The server must be locked.
func (c QueueConfig) mergeAttributes(s *Server, fifo bool, attributes map[string]string) (QueueConfig, *apiError) {
	if attributes["KmsMasterKeyId"] != "" && strings.EqualFold(attributes["SqsManagedSseEnabled"], "true") {
		return c, newError("InvalidAttributeName", "You can use one type of server-side encryption (SSE) at one time. You can either enable KMS SSE or SQS SSE.")
	}
	metadata := map[string]string{} // c.metadata is shared with the active configuration
	maps.Copy(metadata, c.metadata)
	c.metadata = metadata
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		if !fifo && slices.Contains(fifoAttributeNames, name) {
			return c, newFIFOAttributeError(name)
		}
		if err := c.setAttribute(s, name, attributes[name]); err != nil {
			return c, err
		}
	}
	maps.DeleteFunc(c.metadata, func(_, value string) bool { return value == "" })
	return c, nil
}

func (c *QueueConfig) setAttribute(s *Server, name, value string) *apiError {
	number, err := strconv.ParseInt(value, 10, 32)
	isNumber, isTrue := err == nil, strings.EqualFold(value, "true")
	isBoolean := isTrue || strings.EqualFold(value, "false")
	var valid bool
	switch name {
	case "RedrivePolicy":
		return c.setRedrivePolicy(s, value)
	case "FifoQueue":
		if !isTrue {
			return newAttributeValueError(name, "Modifying queue type is not supported")
		}
		return nil
	case "MaximumMessageSize":
		c.MaxMessageSize, valid = int(number), isNumber
	case "ContentBasedDeduplication":
		c.ContentDeduplication, valid = isTrue, isBoolean
	case "DeduplicationScope":
		c.DeduplicationPerGroup, valid = value == "messageGroup", value == "messageGroup" || value == "queue"
	case "FifoThroughputLimit":
		c.metadata[name], valid = value, value == "perMessageGroupId" || value == "perQueue"
	case "Policy", "RedriveAllowPolicy":
		c.metadata[name], valid = value, value == "" || jsontext.Value(value).IsValid() && jsontext.Value(value).Kind() == '{'
	case "KmsDataKeyReusePeriodSeconds":
		c.metadata[name], valid = value, isNumber && 60 <= number && number <= 86_400
	case "KmsMasterKeyId":
		if c.metadata[name], valid = value, true; value != "" {
			c.metadata["SqsManagedSseEnabled"] = "false"
		}
	case "SqsManagedSseEnabled":
		if c.metadata[name], valid = strconv.FormatBool(isTrue), isBoolean; isTrue {
			c.metadata["KmsMasterKeyId"], c.metadata["KmsDataKeyReusePeriodSeconds"] = "", ""
		}
	default:
		durations := c.listDurationAttributes()
		index := slices.IndexFunc(durations, func(d durationAttribute) bool { return d.name == name })
		if index < 0 {
			return newUnknownAttributeError(name)
		}
		*durations[index].value, valid = time.Duration(number)*time.Second, isNumber
	}
	if !valid {
		return newAttributeValueError(name, "")
	}
	return nil
}

func (c *QueueConfig) setRedrivePolicy(s *Server, value string) *apiError {
	if c.DeadLetterQueue = nil; value == "" {
		return nil
	}
	var policy struct {
		TargetARN   string         `json:"deadLetterTargetArn"`
		MaxReceives jsontext.Value `json:"maxReceiveCount"` // a number, or a number in a string
	}
	if json.Unmarshal([]byte(value), &policy) != nil {
		return newValueError("RedrivePolicy", value, "Redrive policy is not a valid JSON map")
	}
	maxReceives, err := strconv.Atoi(strings.Trim(string(policy.MaxReceives), `"`))
	target, wellFormed := s.findQueueByARN(policy.TargetARN)
	switch {
	case policy.MaxReceives == nil:
		return newValueError("RedrivePolicy", value, "Redrive policy does not contain mandatory attribute: maxReceiveCount")
	case policy.TargetARN == "":
		return newValueError("RedrivePolicy", value, "Redrive policy does not contain mandatory attribute: deadLetterTargetArn")
	case err != nil:
		return newValueError("RedrivePolicy", value, "Invalid value for maxReceiveCount")
	case !wellFormed:
		return newValueError("RedrivePolicy", value, "Invalid value for deadLetterTargetArn")
	case target == nil:
		return newValueError("RedrivePolicy", value, "Dead letter target does not exist")
	}
	c.DeadLetterQueue, c.MaxReceives = target, maxReceives
	return nil
}

// formatAttributes returns the settings in their wire form, including the defaults that SQS reports.
func (c *QueueConfig) formatAttributes(fifo bool) map[string]string {
	attributes := map[string]string{"MaximumMessageSize": strconv.Itoa(c.MaxMessageSize), "SqsManagedSseEnabled": "true"}
	for _, d := range c.listDurationAttributes() {
		attributes[d.name] = strconv.Itoa(int(*d.value / time.Second))
	}
	if fifo {
		attributes["FifoQueue"] = "true"
		attributes["FifoThroughputLimit"] = "perQueue"
		attributes["ContentBasedDeduplication"] = strconv.FormatBool(c.ContentDeduplication)
		attributes["DeduplicationScope"] = "queue"
		if c.DeduplicationPerGroup {
			attributes["DeduplicationScope"] = "messageGroup"
		}
	}
	if c.DeadLetterQueue != nil {
		attributes["RedrivePolicy"] = c.formatRedrivePolicy()
	}
	if c.metadata["KmsMasterKeyId"] != "" {
		attributes["KmsDataKeyReusePeriodSeconds"] = "300"
	}
	maps.Copy(attributes, c.metadata)
	return attributes
}
