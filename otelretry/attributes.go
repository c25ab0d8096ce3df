package otelretry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"

	"github.com/retry/retry"
)

// These are from the semantic conventions for HTTP.
const (
	methodKey      attribute.Key = "http.request.method"
	addressKey     attribute.Key = "server.address"
	portKey        attribute.Key = "server.port"
	statusKey      attribute.Key = "http.response.status_code"
	errorTypeKey   attribute.Key = "error.type"
	resendCountKey attribute.Key = "http.request.resend_count"

	other = "_OTHER" // for any value that is not one of a known few
)

// The conventions have no names for these.
const (
	kindKey     attribute.Key = "retry.attempt.kind"
	durationKey attribute.Key = "retry.attempt.duration"
	decisionKey attribute.Key = "retry.decision"
)

// target describes a request, which went to host.
func (r *recorder) target(req *http.Request, host string) []attribute.KeyValue {
	method := cmp.Or(req.Method, http.MethodGet)
	switch method {
	case "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE":
	default:
		method = other
	}
	u := url.URL{Host: host}
	s := server{address: strings.ToLower(u.Hostname()), port: 443}
	if port, err := strconv.Atoi(u.Port()); err == nil {
		s.port = port
	} else if req.URL.Scheme == "http" {
		s.port = 80
	}
	if !r.servers.admit(s) {
		return []attribute.KeyValue{methodKey.String(method), addressKey.String(other)}
	}
	return []attribute.KeyValue{methodKey.String(method), addressKey.String(s.address), portKey.Int(s.port)}
}

func describe(a retry.SentAttempt) []attribute.KeyValue {
	kind := kindKey.String(a.Kind.String())
	switch {
	case a.Status >= 100 && a.Status < 400:
		return []attribute.KeyValue{kind, statusKey.Int(a.Status)}
	case a.Status >= 400 && a.Status < 600:
		return []attribute.KeyValue{kind, statusKey.Int(a.Status), errorTypeKey.String(strconv.Itoa(a.Status))}
	case a.Status != 0:
		return []attribute.KeyValue{kind, errorTypeKey.String(other)}
	case a.Err == nil, errors.Is(a.Err, context.Canceled): // which the conventions do not count as an error
		return []attribute.KeyValue{kind}
	case errors.Is(a.Err, context.DeadlineExceeded), os.IsTimeout(a.Err):
		return []attribute.KeyValue{kind, errorTypeKey.String("timeout")}
	case retry.Retryable(nil, nil, a.Err):
		return []attribute.KeyValue{kind, errorTypeKey.String("connection")}
	}
	return []attribute.KeyValue{kind, errorTypeKey.String(other)}
}

// A client that calls its users' URLs can meet any number of servers, so only the first so many are named.
const maxServers = 100

type server struct {
	address string
	port    int
}

type servers struct {
	mu    sync.Mutex
	named map[server]bool
}

// admit reports whether s may be named.
func (all *servers) admit(s server) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.named == nil {
		all.named = map[server]bool{}
	}
	if len(all.named) < maxServers {
		all.named[s] = true
	}
	return all.named[s]
}
