package sqstest

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
)

const (
	maxPageSize = 1000
	maxTagCount = 50
)

func (x *exchange) createQueue() *apiError {
	s, path := x.server, defaultAccount+"/"+x.QueueName
	fifo := strings.EqualFold(x.Attributes["FifoQueue"], "true")
	if err := cmp.Or(validateQueueName(x.QueueName, fifo), validateTags(x.InitialTags)); err != nil {
		return err
	}
	if deletedAt, found := s.deletedAt[path]; found && s.scheduler.now.Sub(deletedAt) < cooldownDuration {
		return newError("QueueDeletedRecently", "You must wait 60 seconds after deleting a queue before you can create another with the same name.")
	}
	q, baseConfig := s.queues[path], QueueConfig{}.applyDefaults()
	if q != nil {
		baseConfig = *q.config.Load()
	}
	config, err := baseConfig.mergeAttributes(s, fifo, x.Attributes)
	if err != nil {
		return err
	}
	if q == nil {
		if q, err = s.addQueue(x.QueueName, config); err != nil {
			return err
		}
		maps.Copy(q.tags, x.InitialTags)
	}
	existing, requested := q.config.Load().formatAttributes(fifo), config.formatAttributes(fifo)
	for _, name := range slices.Sorted(maps.Keys(x.Attributes)) {
		if existing[name] != requested[name] {
			return newError("QueueNameExists", "A queue already exists with the same name and a different value for attribute %s", name)
		}
	}
	x.response.appendString("QueueUrl", q.URL())
	return nil
}

func (x *exchange) getQueueURL() *apiError {
	if err := x.findQueue(); err != nil {
		return err
	}
	x.response.appendString("QueueUrl", x.queue.URL())
	return nil
}

func (x *exchange) purgeQueue() *apiError {
	q := x.queue
	if q.now().Sub(q.purgedAt) < cooldownDuration {
		return newError("PurgeQueueInProgress", "Only one PurgeQueue operation on %s is allowed every 60 seconds.", q.name)
	}
	q.purgedAt = q.now()
	q.purgeMessages()
	return nil
}

func (x *exchange) deleteQueue() *apiError {
	q, s := x.queue, x.server
	delete(s.queues, q.getPath())
	s.deletedAt[q.getPath()] = q.now()
	s.scheduler.cancelTimer(&q.retentionTimer)
	q.deleted = true
	q.purgeMessages()
	q.markChanged()
	return nil
}

func (q *Queue) purgeMessages() {
	for m := range iterateList[*message](&q.messages) {
		m.removeFromQueue(Purged)
	}
	q.recentSends = ttlMap[dedupKey, sendResult]{}
}

func (x *exchange) listQueues() *apiError {
	return x.writeQueuePage("QueueUrls", func(q *Queue) bool {
		return q.account == defaultAccount && strings.HasPrefix(q.name, x.QueueNamePrefix)
	})
}

func (x *exchange) listDeadLetterSources() *apiError {
	return x.writeQueuePage("queueUrls", x.queue.isDeadLetterQueueOf) // this action spells the member in lower case
}

func (q *Queue) isDeadLetterQueueOf(source *Queue) bool {
	return source.config.Load().DeadLetterQueue == q
}

// writeQueuePage writes the URLs of one page of the queues that match. A page token is the path of the last queue
// of the previous page. As on SQS, a token is returned only if the request has MaxResults.
func (x *exchange) writeQueuePage(memberName string, matches func(*Queue) bool) *apiError {
	pageSize := int(*cmp.Or(x.MaxResults, new(int32(maxPageSize))))
	if pageSize < 1 || pageSize > maxPageSize {
		return newValueError("MaxResults", pageSize, "MaxResults must be an integer between 1 and 1000")
	}
	lastPath, err := base64.StdEncoding.DecodeString(x.NextToken)
	if err != nil {
		return newParameterError("Invalid NextToken value.")
	}
	var urls []string
	for _, path := range slices.Sorted(maps.Keys(x.server.queues)) {
		q := x.server.queues[path]
		if path <= string(lastPath) || !matches(q) {
			continue
		}
		if len(urls) == pageSize {
			if x.MaxResults != nil {
				x.response.appendString("NextToken", base64.StdEncoding.EncodeToString(lastPath))
			}
			break
		}
		urls, lastPath = append(urls, q.URL()), []byte(path)
	}
	if len(urls) > 0 || x.queue != nil { // only ListQueues omits an empty list
		x.response.appendValue(memberName, urls)
	}
	return nil
}

func (x *exchange) tagQueue() *apiError {
	if len(x.Tags) == 0 {
		return newMissingError("Tags")
	}
	tags := maps.Clone(x.queue.tags)
	maps.Copy(tags, x.Tags)
	if err := validateTags(tags); err != nil {
		return err
	}
	x.queue.tags = tags
	return nil
}

func validateTags(tags map[string]string) *apiError {
	if len(tags) > maxTagCount {
		return newParameterError("Too many tags: a queue can have at most %d, not %d.", maxTagCount, len(tags))
	}
	return nil
}

func (x *exchange) untagQueue() *apiError {
	for _, key := range x.TagKeys {
		delete(x.queue.tags, key)
	}
	return nil
}

func (x *exchange) listQueueTags() *apiError {
	if len(x.queue.tags) > 0 {
		x.response.appendValue("Tags", x.queue.tags)
	}
	return nil
}
