package otelretry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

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

// labels are the attributes of one measurement. Any but the server and the method may be zero, and is then left out.
type labels struct {
	server    server
	method    string
	kind      retry.AttemptKind
	status    int
	errorType string
	decision  retry.Decision
}

// target describes a request, which went to host. As the conventions ask, a Host header that was set to another counts instead.
func (r *recorder) target(req *http.Request, host string) labels {
	method := cmp.Or(req.Method, http.MethodGet)
	if !slices.Contains(r.knownMethods, method) {
		method = other
	}
	if req.Host != "" && req.Host != req.URL.Host {
		host = req.Host
	}
	return labels{server: r.servers.name(req.URL.Scheme, host), method: method}
}

// with returns l with what came of an attempt.
func (l labels) with(a retry.SentAttempt) labels {
	l.kind, l.errorType = a.Kind, errorType(a)
	if a.Status >= 100 && a.Status < 600 {
		l.status = a.Status
	}
	return l
}

func (l labels) attributes() []attribute.KeyValue {
	all := append(l.server.attributes(), methodKey.String(l.method))
	if l.kind != 0 {
		all = append(all, kindKey.String(l.kind.String()))
	}
	if l.status != 0 {
		all = append(all, statusKey.Int(l.status))
	}
	if l.errorType != "" {
		all = append(all, errorTypeKey.String(l.errorType))
	}
	if l.decision != 0 {
		all = append(all, decisionKey.String(strings.ReplaceAll(l.decision.String(), " ", "_")))
	}
	return all
}

// maxSets is how many attribute sets are kept.
const maxSets = 4096

// attributeSets keeps the options for the labels that it has seen, since making one costs more than the measurement.
type attributeSets struct {
	mu   sync.Mutex
	kept map[labels][]metric.AddOption
}

func (s *attributeSets) optionsFor(l labels) []metric.AddOption {
	s.mu.Lock()
	defer s.mu.Unlock()
	if options, ok := s.kept[l]; ok {
		return options
	}
	if s.kept == nil || len(s.kept) == maxSets {
		s.kept = map[labels][]metric.AddOption{}
	}
	s.kept[l] = []metric.AddOption{metric.WithAttributes(l.attributes()...)}
	return s.kept[l]
}

// knownMethods returns those that may be named. The conventions let a variable replace the whole list.
func knownMethods() []string {
	list := cmp.Or(os.Getenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS"), "CONNECT,DELETE,GET,HEAD,OPTIONS,PATCH,POST,PUT,QUERY,TRACE")
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

// errorType is empty if the attempt did not fail.
func errorType(a retry.SentAttempt) string {
	switch {
	case a.Status >= 400 && a.Status < 600:
		return strconv.Itoa(a.Status)
	case a.Status != 0 && (a.Status < 100 || a.Status >= 600):
		return other
	case a.Err == nil, errors.Is(a.Err, context.Canceled): // which the conventions do not count as an error
		return ""
	case errors.Is(a.Err, context.DeadlineExceeded), os.IsTimeout(a.Err):
		return "timeout"
	case retry.Retryable(nil, nil, a.Err):
		return "connection"
	}
	return other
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

// name returns the server at a URL's host, or the zero one if that may not be named.
func (all *servers) name(scheme, host string) server {
	u := url.URL{Host: host}
	s := server{address: strings.ToLower(u.Hostname()), port: 443}
	if port, err := strconv.Atoi(u.Port()); err == nil {
		s.port = port
	} else if scheme == "http" {
		s.port = 80
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.named == nil {
		all.named = map[server]bool{}
	}
	if !all.named[s] && len(all.named) == maxServers {
		return server{}
	}
	all.named[s] = true
	return s
}

func (s server) attributes() []attribute.KeyValue {
	if s == (server{}) {
		return []attribute.KeyValue{addressKey.String(other)}
	}
	return []attribute.KeyValue{addressKey.String(s.address), portKey.Int(s.port)}
}
