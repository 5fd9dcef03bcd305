package incidenttest_test

var limits = map[string]result{}
