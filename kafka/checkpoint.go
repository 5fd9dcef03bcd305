package kafka

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A commit's metadata is checkpointPrefix, followed by these unsigned varints in base64:
//
//	the cluster's hash, the topic's hash, the committed offset, the leader epoch of the end plus 1
//	for each entry: its distance from the last offset times 2, plus 1 if it has a key; then the key's hash if it has one
//	the end, as an entry without a key
const (
	checkpointPrefix = "sluice1:"
	// maxCheckpointBytes, in base64, is within the default of the brokers' offset.metadata.max.bytes.
	maxCheckpointBytes = 3000
)

// topicIdentity tells a topic from a recreated one, and from its copy in another cluster. A hash is zero if the brokers have no id.
type topicIdentity struct{ clusterHash, topicHash uint32 }

// commit is what the group stores for a partition.
type commit struct {
	kgo.EpochOffset
	metadata string
}

// checkpoint says which records after a commit's offset are done, so that the next consumer need not repeat them. Keys finish
// far out of order, but each key finishes in order. So it lists only where each unfinished key resumes, and the unfinished
// records without a key. Every other record before end is done. A collision of hashes repeats records and skips none.
type checkpoint struct {
	topic   topicIdentity
	end     kgo.EpochOffset // its epoch is the highest of any record before it
	entries []checkpointEntry
	// offsetsByKey and keylessOffsets index the entries.
	offsetsByKey   map[uint32]int64
	keylessOffsets map[int64]bool
}

type checkpointEntry struct {
	offset  int64
	keyHash uint32
	hasKey  bool
}

func (c *checkpoint) isDone(value *kgo.Record) bool {
	if value.Offset >= c.end.Offset {
		return false
	}
	if value.Key == nil {
		return !c.keylessOffsets[value.Offset]
	}
	offset, isUnfinished := c.offsetsByKey[crc32.ChecksumIEEE(value.Key)]
	return !isUnfinished || value.Offset < offset
}

// listCheckpointEntries yields the entries of the partition's current checkpoint, by increasing offset.
func (p *partition) listCheckpointEntries(end int64, yield func(checkpointEntry) bool) {
	keys, keyHashes := map[string]bool{}, map[uint32]bool{}
	for r := range p.listPending {
		if r.position.Offset >= end {
			return
		}
		if keys[r.Key] {
			continue
		}
		entry := checkpointEntry{offset: r.position.Offset, hasKey: r.Key != ""}
		if entry.hasKey {
			entry.keyHash = crc32.ChecksumIEEE([]byte(r.Key[len(p.keyPrefix):]))
			keys[r.Key], keyHashes[entry.keyHash] = true, true
		}
		if !yield(entry) {
			return
		}
	}
	if p.inherited == nil {
		return
	}
	for _, entry := range p.inherited.entries { // these still apply to the records that have not been fetched again
		isNeeded := entry.hasKey && !keyHashes[entry.keyHash] || !entry.hasKey && entry.offset >= p.position.Offset
		if entry.offset = max(entry.offset, p.position.Offset); isNeeded && !yield(entry) {
			return
		}
	}
}

// buildCommit returns the partition's commit. If its entries exceed maxBytes, the checkpoint ends at the first that does not fit.
func (p *partition) buildCommit(maxBytes int) commit {
	start, end := p.getCommitOffset(), p.doneEnd
	if p.inherited != nil {
		end = p.inherited.end
	}
	data, lastOffset := encodeCheckpointHeader(p.topic, start.Offset, end.Epoch), start.Offset
	p.listCheckpointEntries(end.Offset, func(entry checkpointEntry) bool {
		if len(data) >= maxBytes {
			end.Offset = entry.offset
			return false
		}
		if distance := uint64(entry.offset-lastOffset) * 2; entry.hasKey {
			data = binary.AppendUvarint(binary.AppendUvarint(data, distance+1), uint64(entry.keyHash))
		} else {
			data = binary.AppendUvarint(data, distance)
		}
		lastOffset = entry.offset
		return true
	})
	return commit{start, finishCheckpoint(data, max(0, end.Offset-lastOffset))}
}

// newStartCommit returns the commit of a partition in which nothing after offset is done.
func newStartCommit(topic topicIdentity, offset int64) commit {
	return commit{kgo.EpochOffset{Epoch: -1, Offset: offset}, finishCheckpoint(encodeCheckpointHeader(topic, offset, -1), 0)}
}

func finishCheckpoint(data []byte, endDistance int64) (metadata string) {
	return checkpointPrefix + base64.RawStdEncoding.EncodeToString(binary.AppendUvarint(data, uint64(endDistance)*2))
}

func encodeCheckpointHeader(topic topicIdentity, offset int64, epoch int32) (data []byte) {
	for _, field := range []int64{int64(topic.clusterHash), int64(topic.topicHash), offset, int64(max(-1, epoch)) + 1} {
		data = binary.AppendUvarint(data, uint64(field))
	}
	return data
}

// parseCheckpoint returns nil if the metadata is malformed, is another program's, or was written for another offset.
func parseCheckpoint(committed commit) *checkpoint {
	text, hasPrefix := strings.CutPrefix(committed.metadata, checkpointPrefix)
	data, err := base64.RawStdEncoding.DecodeString(text)
	isValid := hasPrefix && err == nil
	readField := func() uint64 {
		field, length := binary.Uvarint(data)
		isValid, data = isValid && length > 0 && field < 1<<62, data[max(0, length):]
		return field
	}
	c := &checkpoint{
		topic: topicIdentity{uint32(readField()), uint32(readField())}, offsetsByKey: map[uint32]int64{}, keylessOffsets: map[int64]bool{},
	}
	offset := int64(readField())
	c.end.Epoch = int32(readField()) - 1
	for isValid = isValid && offset == committed.Offset; isValid; {
		field := readField()
		offset += int64(field / 2)
		entry := checkpointEntry{offset: offset, hasKey: field%2 == 1}
		switch {
		case entry.hasKey:
			entry.keyHash = uint32(readField())
			if _, isListed := c.offsetsByKey[entry.keyHash]; !isListed {
				c.offsetsByKey[entry.keyHash] = offset
			}
		case isValid && len(data) == 0:
			c.end.Offset = offset
			return c
		default:
			c.keylessOffsets[offset] = true
		}
		c.entries, isValid = append(c.entries, entry), isValid && offset >= 0
	}
	return nil
}
