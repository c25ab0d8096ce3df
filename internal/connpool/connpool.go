// Package connpool makes the connection pool that is used when the caller gives none.
package connpool

import (
	"net/http"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/retry/retry/internal/neterr"
)

// New returns a pool that pings silent HTTP/2 connections, so that a retry does not reuse a dead one.
func New() *http.Transport {
	pool := cleanhttp.DefaultPooledTransport()
	pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second}
	pool.OnProxyConnectResponse = neterr.KeepProxyStatus
	return pool
}
