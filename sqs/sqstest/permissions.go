package sqstest

import (
	"encoding/json/v2"
	"slices"
)

// A policy is the queue attribute Policy, decoded without a schema so that an edit preserves the other members.
type policy map[string]any

func (q *Queue) decodePolicy() policy {
	document := q.config.Load().metadata["Policy"]
	if document == "" {
		return policy{"Version": "2008-10-17", "Id": q.ARN() + "/SQSDefaultPolicy"}
	}
	p := policy{}
	_ = json.Unmarshal([]byte(document), &p) // setAttribute has validated it
	return p
}

// findStatement returns the policy's statements, and the index of the one with the given label or -1.
func (p policy) findStatement(label string) (statements []any, index int) {
	switch member := p["Statement"].(type) {
	case []any:
		statements = member
	case map[string]any:
		statements = []any{member}
	}
	return statements, slices.IndexFunc(statements, func(statement any) bool {
		members, _ := statement.(map[string]any)
		return members["Sid"] == label
	})
}

// storePolicy sets the attribute Policy to p with statements, or removes it if there are none.
func (q *Queue) storePolicy(p policy, statements []any) *apiError {
	document := ""
	if len(statements) > 0 {
		p["Statement"] = statements
		document = encodeJSON(p)
	}
	return q.updateAttributes(map[string]string{"Policy": document})
}

func (x *exchange) addPermission() *apiError {
	p := x.queue.decodePolicy()
	statements, index := p.findStatement(x.Label)
	switch {
	case !isIdentifier(x.Label):
		return newValueError("Label", x.Label, "Must be 1 to 80 alphanumeric characters, hyphens or underscores")
	case len(x.AccountIDs) == 0:
		return newMissingError("AWSAccountIds")
	case len(x.Actions) == 0:
		return newMissingError("Actions")
	case index >= 0:
		return newValueError("Label", x.Label, "Already exists")
	}
	return x.queue.storePolicy(p, append(statements, map[string]any{
		"Sid": x.Label, "Effect": "Allow", "Resource": x.queue.ARN(),
		"Principal": map[string]any{"AWS": formatPolicyValues("arn:aws:iam::", x.AccountIDs, ":root")},
		"Action":    formatPolicyValues("SQS:", x.Actions, ""),
	}))
}

func (x *exchange) removePermission() *apiError {
	p := x.queue.decodePolicy()
	statements, index := p.findStatement(x.Label)
	if index < 0 {
		return newValueError("Label", x.Label, "can't find label")
	}
	return x.queue.storePolicy(p, slices.Delete(statements, index, index+1))
}

// formatPolicyValues adds prefix and suffix to each value. A policy has a single value as a string, not as a list.
func formatPolicyValues(prefix string, values []string, suffix string) any {
	formatted := make([]string, len(values))
	for i, value := range values {
		formatted[i] = prefix + value + suffix
	}
	if len(formatted) == 1 {
		return formatted[0]
	}
	return formatted
}
