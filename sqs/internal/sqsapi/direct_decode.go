package sqsapi

import (
	"encoding/base64"
	"errors"
	"fmt"
)

// maxReceivedAttributes is ten times SQS's limit. It bounds the memory that decoding one response can allocate.
const maxReceivedAttributes = 100

var (
	errMalformedResponse = errors.New("the response is not the expected JSON")
	errTooManyMessages   = fmt.Errorf("the response has more than %d messages", MaxBatchEntries)
)

// decodeReceiveResponse returns messages that do not reference data.
func decodeReceiveResponse(data []byte) (messages []ReceivedMessage, err error) {
	r := newJSONReader(data)
	for name := range r.readObject {
		if string(name) != "Messages" {
			r.skipValue()
			continue
		}
		messages = make([]ReceivedMessage, 0, MaxBatchEntries)
		for range r.readArray {
			if len(messages) == MaxBatchEntries {
				r.fail(errTooManyMessages)
				break
			}
			messages = messages[:len(messages)+1]
			messages[len(messages)-1].decode(r)
		}
	}
	if err := r.close(); err != nil || len(messages) == 0 {
		return nil, err
	}
	return messages, nil
}

func (m *ReceivedMessage) decode(r *jsonReader) {
	for name := range r.readObject {
		switch string(name) {
		case "MessageId":
			m.ID = string(r.readString())
		case "ReceiptHandle":
			m.ReceiptHandle = string(r.readString())
		case "Body":
			m.Body = string(r.readString())
		case "MD5OfBody":
			m.bodyChecksum = parseChecksum(r.readString())
		case "Attributes":
			for name := range r.readObject {
				m.setSystemAttribute(name, r.readString())
			}
		case "MessageAttributes":
			for name := range r.readObject {
				if len(m.Attributes) == maxReceivedAttributes {
					r.fail(errMalformedResponse)
					break
				}
				m.Attributes = append(m.Attributes, decodeAttribute(r, string(name)))
			}
		default:
			r.skipValue()
		}
	}
}

func decodeAttribute(r *jsonReader, attributeName string) Attribute {
	a := Attribute{Name: attributeName}
	var binaryValue []byte
	for name := range r.readObject {
		switch string(name) {
		case "DataType":
			a.DataType = string(r.readString())
		case "StringValue":
			a.Value = string(r.readString())
		case "BinaryValue":
			var err error
			if binaryValue, err = base64.StdEncoding.AppendDecode(nil, r.readString()); err != nil {
				r.fail(err)
			}
		default:
			r.skipValue()
		}
	}
	if a.isBinary() {
		a.Value = string(binaryValue)
	}
	return a
}

// decode fills response from the body of any of the three batch responses.
func (response *batchResponse) decode(data []byte) error {
	r := newJSONReader(data)
	for name := range r.readObject {
		isFailedList := string(name) == "Failed"
		if !isFailedList && string(name) != "Successful" {
			r.skipValue()
			continue
		}
		for range r.readArray {
			id, entry, failure := decodeResponseEntry(r)
			if isFailedList {
				entry = responseEntry{failure: new(failure)}
			}
			response.setEntry(id, entry)
		}
	}
	return r.close()
}

func decodeResponseEntry(r *jsonReader) (id string, entry responseEntry, failure entryFailure) {
	for name := range r.readObject {
		switch string(name) {
		case "Id":
			id = string(r.readString())
		case "MessageId":
			entry.messageID = string(r.readString())
		case "SequenceNumber":
			entry.sequenceNumber = string(r.readString())
		case "MD5OfMessageBody":
			entry.bodyChecksum = parseChecksum(r.readString())
		case "Code":
			failure.code = string(r.readString())
		case "Message":
			failure.message = string(r.readString())
		case "SenderFault":
			failure.senderFault = r.readBool()
		default:
			r.skipValue()
		}
	}
	return id, entry, failure
}
