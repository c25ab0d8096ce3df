package retry

import (
	"context"
	"log/slog"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/upstream"
)

// logEvent writes a line for an attempt that needs a retry, or a call that ends in a failure.
func (t *Transport) logEvent(e Event, a *attempt) {
	attrs := append(make([]slog.Attr, 0, 6),
		slog.String("method", methodOf(e.Request)), slog.String("host", e.Request.URL.Host),
		slog.Int("attempt", e.Attempt), slog.String("decision", e.Decision.String()))
	switch {
	case e.Attempt == 0 && (e.Decision == CircuitOpen || e.Decision == WaitTooLong):
		// Thousands of calls a second can fail unsent, and the line for the origin's state has said why.
		if minute := time.Now().Unix() / 60; t.unsentLogged.Swap(minute) == minute {
			return
		}
	case e.Response != nil:
		attrs = append(attrs, slog.Int("status", e.Response.StatusCode))
	default:
		attrs = append(attrs, slog.String("error", neterr.Describe(a.err)))
	}
	if a.limiterErr != nil {
		attrs = append(attrs, slog.String("limiter_error", neterr.Describe(a.limiterErr)))
	}
	if e.Decision == Retrying || e.Decision == Resuming {
		t.logger.LogAttrs(e.Request.Context(), slog.LevelInfo, "retry: trying again", append(attrs, slog.Duration("wait", e.Wait))...)
		return
	}
	t.logger.LogAttrs(e.Request.Context(), slog.LevelWarn, "retry: giving up", attrs...)
}

// The lines for the start and the end of each condition.
var conditionLines = map[upstream.Condition][2]string{
	upstream.Paused:      {"retry: origin paused", "retry: pause ended"},
	upstream.Paced:       {"retry: origin paced", "retry: pacing ended"},
	upstream.Ejected:     {"retry: origin ejected", "retry: ejection ended"},
	upstream.CircuitOpen: {"retry: breaker open", "retry: breaker closed"},
}

func (t *Transport) logChange(c upstream.Condition, began bool, s upstream.Status) {
	level, line, attrs := slog.LevelWarn, conditionLines[c][0], []slog.Attr{slog.String("origin", s.Origin)}
	switch {
	case !began:
		level, line = slog.LevelInfo, conditionLines[c][1]
	case c == upstream.Paused:
		attrs = append(attrs, slog.Time("until", s.PausedUntil))
	case c == upstream.Paced:
		attrs = append(attrs, slog.Float64("rate", s.Rate))
	}
	t.logger.LogAttrs(context.Background(), level, line, attrs...)
}
