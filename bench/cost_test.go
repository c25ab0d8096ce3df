package bench

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"
)

// A caller repeats one call. It owns the request and the response, so that the base allocates
// nothing and what is measured is the library.
type caller struct {
	req      *http.Request
	resp     http.Response
	payload  []byte
	upload   bytes.Reader
	body     io.ReadCloser // over upload
	reply    reply
	failures int // how many 503s come before the 200
	sent     int
}

type reply struct {
	strings.Reader
	caller *caller
}

func (*reply) Close() error { return nil }

func newCaller(method string, payload []byte, failures int) *caller {
	c := &caller{payload: payload, failures: failures}
	c.upload.Reset(payload)
	c.req, _ = http.NewRequest(method, "https://api.example.test/v1/things/1", &c.upload)
	c.req.Header.Set("Accept", "application/json")
	c.req.Header.Set("User-Agent", "bench")
	c.body, c.reply.caller = c.req.Body, c
	if payload == nil {
		c.body, c.req.GetBody = nil, nil
	}
	c.resp.Header = http.Header{"Content-Type": {"application/json"}, "Content-Length": {"2"}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}}
	c.req.Response = &http.Response{Body: &c.reply} // every library copies this field, so the base can find c
	return c
}

var instant transportFunc = func(req *http.Request) (*http.Response, error) {
	c := req.Response.Body.(*reply).caller
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
	}
	c.reply.Reset("{}")
	c.resp.StatusCode, c.resp.ContentLength, c.resp.Body, c.resp.Request = http.StatusOK, 2, &c.reply, req
	if c.sent++; c.sent <= c.failures {
		c.resp.StatusCode = http.StatusServiceUnavailable
	}
	return &c.resp, nil
}

// call goes through rt, and calls again by hand if that does not retry.
func (c *caller) call(rt http.RoundTripper) {
	for c.sent = 0; c.sent <= c.failures; {
		c.upload.Reset(c.payload)
		c.req.Body = c.body
		resp, err := rt.RoundTrip(c.req)
		if err != nil {
			panic(err)
		}
		_ = resp.Body.Close()
	}
}

type workload struct {
	name string
	run  func(*testing.B, library)
}

func (c *caller) repeat(b *testing.B, rt http.RoundTripper) {
	b.ReportAllocs()
	for b.Loop() {
		c.call(rt)
	}
}

func repeat(method string, payload []byte, failures int, d delays) func(*testing.B, library) {
	return func(b *testing.B, l library) { newCaller(method, payload, failures).repeat(b, l.wrap(instant, d)) }
}

// putThroughOwnAPI gives go-retryablehttp a request of its own type, which spares it a copy of the body.
func putThroughOwnAPI(b *testing.B, l library) {
	c, rt := newCaller(http.MethodPut, make([]byte, 4<<10), 0), l.wrap(instant, usual)
	if peer, ok := rt.(*retryablehttp.RoundTripper); ok {
		req := &retryablehttp.Request{Request: c.req}
		require.NoError(b, req.SetBody(c.payload))
		rt = transportFunc(func(*http.Request) (*http.Response, error) { return peer.Client.Do(req) })
	}
	c.repeat(b, rt)
}

var workloads = []workload{
	{"healthy GET", repeat(http.MethodGet, nil, 0, usual)},
	{"healthy 4 KiB PUT", repeat(http.MethodPut, make([]byte, 4<<10), 0, usual)},
	{"the same, with go-retryablehttp's own API", putThroughOwnAPI},
	{"healthy GET with an ETag", func(b *testing.B, l library) {
		c := newCaller(http.MethodGet, nil, 0)
		c.resp.Header.Set("ETag", `"33a64df551425fcc55e4d42a148795d9"`)
		c.repeat(b, l.wrap(instant, usual))
	}},
	{"healthy POST, set up for an SDK", func(b *testing.B, l library) {
		newCaller(http.MethodPost, make([]byte, 256), 0).repeat(b, forSDK[l.name](instant))
	}},
	{"healthy plain POST", repeat(http.MethodPost, make([]byte, 256), 0, usual)},
	{"healthy GET, parallel", func(b *testing.B, l library) {
		rt := l.wrap(instant, usual)
		b.ReportAllocs()
		b.RunParallel(func(pb *testing.PB) {
			for c := newCaller(http.MethodGet, nil, 0); pb.Next(); {
				c.call(rt)
			}
		})
	}},
	{"GET retried twice", repeat(http.MethodGet, nil, 2, noDelay)},
}

func BenchmarkCost(b *testing.B) {
	for _, w := range workloads {
		for _, l := range bareAndRetriers {
			b.Run(w.name+"/"+l.name, func(b *testing.B) { w.run(b, l) })
		}
	}
}

// inUse returns the live heap and the goroutines' stacks, in bytes.
func inUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// memoryPerWaitingCall returns the bytes that each of n calls holds, with its goroutine, between a
// 503 and its first retry. Virtual time stands still meanwhile.
func memoryPerWaitingCall(t *testing.T, l library, n int) (perCall float64) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		start, target := time.Now(), &url.URL{Scheme: "https", Host: "api.example.test"}
		client := &http.Client{Transport: l.wrap(transportFunc(func(req *http.Request) (*http.Response, error) {
			body := io.NopCloser(strings.NewReader(`{"error": "try later"}`))
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{}, Body: body, Request: req}, nil
		}), usual)}
		before := inUse()
		var calls sync.WaitGroup
		for range n {
			calls.Go(func() {
				if resp, _ := client.Do((&http.Request{URL: target}).WithContext(ctx)); resp != nil {
					_ = resp.Body.Close()
				}
			})
		}
		synctest.Wait()
		perCall = (inUse() - before) / float64(n)
		require.Greater(t, runtime.NumGoroutine(), n, "every call is waiting")
		require.Zero(t, time.Since(start))
		cancel()
		calls.Wait()
	})
	return perCall
}
