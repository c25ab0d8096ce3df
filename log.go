package retry

import (
	"log/slog"

	"github.com/retry/retry/internal/neterr"
)

func log(logger *slog.Logger, e Event, a *attempt) {
	attrs := append(make([]slog.Attr, 0, 6),
		slog.String("method", methodOf(e.Request)), slog.String("host", e.Request.URL.Host),
		slog.Int("attempt", e.Attempt), slog.String("decision", e.Decision.String()))
	if e.Response != nil {
		attrs = append(attrs, slog.Int("status", e.Response.StatusCode))
	} else {
		attrs = append(attrs, slog.String("error", neterr.Describe(a.err)))
	}
	if a.limiterErr != nil {
		attrs = append(attrs, slog.String("limiter_error", neterr.Describe(a.limiterErr)))
	}
	if e.Decision == Retrying || e.Decision == Resuming {
		logger.LogAttrs(e.Request.Context(), slog.LevelInfo, "retry: trying again", append(attrs, slog.Duration("wait", e.Wait))...)
		return
	}
	logger.LogAttrs(e.Request.Context(), slog.LevelWarn, "retry: giving up", attrs...)
}
