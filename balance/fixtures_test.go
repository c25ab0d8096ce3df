package balance_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/balance"
)

const service = "http://orders.test"

// A cluster is pods in memory, and a name that lists some of them. A pod's name says how it behaves.
type cluster struct {
	*testing.T
	conns chan net.Conn

	mu        sync.Mutex
	listed    []string
	lookupErr error
	lookupFor time.Duration
	lookups   int
	open      map[string]int // connections, by pod
	requests  []string       // the pod of each
}

func inCluster(t *testing.T, listed string, test func(*cluster, *balance.Transport)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, conns: make(chan net.Conn), listed: strings.Fields(listed), open: map[string]int{}}
		server := &http.Server{Handler: c, ReadHeaderTimeout: time.Hour}
		go func() { _ = server.Serve(listener{c.conns}) }()
		rt := balance.New(&http.Transport{DialContext: c.dial}, c.resolve, service)
		test(c, rt)
		time.Sleep(time.Minute) // for dials and handlers that outlive their calls
		_ = server.Close()
	})
}

type listener struct{ conns chan net.Conn }

func (l listener) Addr() net.Addr { return &net.TCPAddr{} }
func (l listener) Close() error   { close(l.conns); return nil }

func (l listener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// A podConn is the server's end of a connection.
type podConn struct {
	net.Conn
	pod    string
	closed func()
}

func (c podConn) LocalAddr() net.Addr { return &net.UnixAddr{Name: c.pod} }
func (c podConn) Close() error        { c.closed(); return c.Conn.Close() }

func (c *cluster) with(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *cluster) list(pods string) { c.with(func() { c.listed = strings.Fields(pods) }) }

func (c *cluster) resolve(context.Context, string) (listed []string, err error) {
	var takes time.Duration
	c.with(func() { c.lookups, listed, err, takes = c.lookups+1, c.listed, c.lookupErr, c.lookupFor })
	time.Sleep(takes)
	return listed, err
}

func (c *cluster) dial(_ context.Context, _, address string) (net.Conn, error) {
	pod := strings.TrimSuffix(address, ":80")
	switch {
	case strings.HasPrefix(pod, "refuses"):
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	case strings.HasPrefix(pod, "distant"):
		time.Sleep(10 * time.Second)
	case strings.HasPrefix(pod, "silent"):
		time.Sleep(30 * time.Second)
		return nil, &net.OpError{Op: "dial", Err: syscall.ETIMEDOUT}
	}
	client, server := net.Pipe()
	c.with(func() { c.open[pod]++ })
	c.conns <- podConn{server, pod, sync.OnceFunc(func() { c.with(func() { c.open[pod]-- }) })}
	return client, nil
}

// ServeHTTP answers with the pod's name, and the request's Host and body.
func (c *cluster) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	pod := req.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
	body, _ := io.ReadAll(req.Body)
	c.with(func() { c.requests = append(c.requests, pod) })
	takes := 10 * time.Millisecond
	switch {
	case pod == "drops", req.URL.Path == "/drop":
		panic(http.ErrAbortHandler)
	case pod == "cuts":
		w.Header().Set("Content-Length", "1000")
	case pod == "busy":
		w.WriteHeader(http.StatusServiceUnavailable)
	case pod == "lost":
		w.WriteHeader(http.StatusNotFound)
	case pod == "slow":
		takes = time.Second
	case req.URL.Path == "/long":
		_ = http.NewResponseController(w).Flush()
		takes = time.Minute
	}
	time.Sleep(takes)
	_, _ = io.WriteString(w, strings.TrimSpace(pod+" "+req.Host+" "+string(body)))
}

// count returns how many requests pod has had.
func (c *cluster) count(pod string) (n int) {
	c.with(func() { n = strings.Count(" "+strings.Join(c.requests, "  ")+" ", " "+pod+" ") })
	return n
}

func (c *cluster) connections(pod string) (n int) {
	synctest.Wait()
	c.with(func() { n = c.open[pod] })
	return n
}

func (c *cluster) send(rt http.RoundTripper, method, url string, body io.Reader) (string, error) {
	req, err := http.NewRequestWithContext(c.Context(), method, url, body)
	require.NoError(c, err)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

// pods makes n calls in turn, and returns the pods that answered them.
func (c *cluster) pods(rt http.RoundTripper, n int) string {
	var pods []string
	for range n {
		text, err := c.send(rt, http.MethodGet, service, nil)
		require.NoError(c, err)
		pods = append(pods, strings.Fields(text)[0])
	}
	return strings.Join(pods, " ")
}

// An upload is a body that cannot be read once it is closed.
type upload struct {
	*strings.Reader
	closes int
}

func (u *upload) Close() error {
	u.closes++
	u.Reset("")
	return nil
}
