package main

import "strconv"

// sampleBodies have the formats that AWS sends, without the fields that this example does not read.
var sampleBodies = []string{
	`{"Service":"Amazon S3","Event":"s3:TestEvent","Bucket":"reports"}`,
	`{"Records":[{"eventSource":"aws:s3","s3":{"bucket":{"name":"reports"},"object":{"key":"2026/first+quarter.csv"}}}]}`,
	wrapInSNS(`{"Records":[{"eventSource":"aws:s3","s3":{"bucket":{"name":"reports"},"object":{"key":"caf%C3%A9.csv"}}}]}`),
	`{"detail-type":"Order Placed","source":"shop","detail":{"id":"order-1","cents":250}}`,
	`{"type":"refund","orderId":"order-2"}`,
	wrapInSNS(`{"type":"refund","orderId":"order-3"}`),
	`{"type":"coupon"}`,
}

// wrapInSNS returns the envelope in which SNS delivers body, which must be printable ASCII.
func wrapInSNS(body string) string {
	return `{"Type":"Notification","TopicArn":"arn:aws:sns:us-east-1:123456789012:events","Message":` + strconv.Quote(body) + `}`
}
