package main

import (
	"context"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	downTenant     = "down"
	limitedTenant  = "limited"
	reminderTenant = "reminder"
	otherTenants   = "others"

	responseTime = 20 * time.Millisecond
	incidentTime = 4 * time.Second // how long the endpoints of downTenant and limitedTenant reject events
)

// endpoints simulates the tenants' HTTP servers.
type endpoints struct {
	recoversAt time.Time

	mu      sync.Mutex
	reports map[string]tenantReport
}

type tenantReport struct {
	deliveredCount int
	maxWait        time.Duration // from an event's due time to its delivery
}

func newEndpoints() *endpoints {
	return &endpoints{recoversAt: time.Now().Add(incidentTime), reports: map[string]tenantReport{}}
}

// postEvent returns the response's status, and its Retry-After header.
func (e *endpoints) postEvent(ctx context.Context, w webhook) (status int, retryAfter time.Duration) {
	select {
	case <-time.After(responseTime):
	case <-ctx.Done():
		return http.StatusGatewayTimeout, 0
	}
	name, remaining := w.Tenant, time.Until(e.recoversAt)
	switch {
	case name == downTenant && remaining > 0:
		return http.StatusServiceUnavailable, 0
	case name == limitedTenant && remaining > 0:
		return http.StatusTooManyRequests, remaining
	case strings.HasPrefix(name, "tenant-"):
		name = otherTenants
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	report := e.reports[name]
	e.reports[name] = tenantReport{report.deliveredCount + 1, max(report.maxWait, time.Since(w.DueAt))}
	return http.StatusOK, 0
}

func (e *endpoints) printReport(logger *log.Logger) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, name := range []string{otherTenants, reminderTenant, limitedTenant, downTenant} {
		logger.Printf("%s: %d delivered, longest wait %.1f s", name, e.reports[name].deliveredCount, e.reports[name].maxWait.Seconds())
	}
}
