package stormtest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The steps of a rolling deploy, in real time since it began. Pods 0 to 2 are old, and 3 to 5 new.
const (
	newPodsListed = 500 * time.Millisecond
	sharesFrom    = 5 * time.Second // all six are well from here until podsFallIll, and their shares are counted
	podsFallIll   = 7 * time.Second // pod 0 takes 300 ms, and pod 1 answers 503
	oldPodsStop   = 9 * time.Second // they leave the list, finish what they have, and close
	deployEnds    = 13 * time.Second

	callEvery = 4 * time.Millisecond // every fourth is a POST
)

// A Deploy is six pods with TLS, on one port of 127.0.0.11 to 127.0.0.16. Unlike the other scenarios it
// uses real sockets and real time. Those addresses need Linux.
type Deploy struct {
	Host, URL string

	pods        [6]pod
	first       int // which of the old pods comes first in the list
	began       atomic.Pointer[time.Time]
	connections atomic.Int64 // that are open
	posts       sync.Map     // the bodies of those that were run
	postsTwice  atomic.Int64
}

type pod struct {
	*httptest.Server
	counted atomic.Int64 // requests, while shares are counted
}

// NewDeploy starts the pods of a name under example.com, which is what httptest's certificate is for.
func NewDeploy(t *testing.T, name string, http2 bool, first int) *Deploy {
	d, port := &Deploy{Host: name + ".example.com", first: first}, "0"
	for i := range d.pods {
		listener, err := net.Listen("tcp", net.JoinHostPort(podIP(i), port))
		require.NoError(t, err)
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		d.pods[i].Server = &httptest.Server{Listener: listener, EnableHTTP2: http2, Config: &http.Server{
			Handler:   http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { d.serve(i, w, req) }),
			ConnState: d.countConnection, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute,
		}}
		d.pods[i].StartTLS()
		t.Cleanup(d.pods[i].Close)
	}
	d.URL = "https://" + net.JoinHostPort(d.Host, port)
	return d
}

func podIP(i int) string { return fmt.Sprint("127.0.0.", 11+i) }

func (d *Deploy) at() time.Duration {
	if began := d.began.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

func (d *Deploy) countConnection(_ net.Conn, state http.ConnState) {
	d.connections.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
}

// Connections returns how many the pods have open.
func (d *Deploy) Connections() int64 { return d.connections.Load() }

func (d *Deploy) serve(i int, w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	at, takes := d.at(), 2*time.Millisecond
	switch {
	case req.TLS.ServerName != d.Host || "https://"+req.Host != d.URL:
		w.WriteHeader(http.StatusMisdirectedRequest)
		return
	case at >= podsFallIll && i == 0:
		takes = 300 * time.Millisecond
	case at >= podsFallIll && i == 1:
		w.WriteHeader(http.StatusServiceUnavailable)
	case at >= sharesFrom && at < podsFallIll:
		d.pods[i].counted.Add(1)
	}
	if _, ranBefore := d.posts.LoadOrStore(string(body), true); ranBefore && req.Method == http.MethodPost {
		d.postsTwice.Add(1)
	}
	time.Sleep(takes)
	_, _ = io.WriteString(w, req.Proto)
}

// Addresses returns what the name stands for now.
func (d *Deploy) Addresses() (list []string) {
	at := d.at()
	for i := range 3 {
		if at < oldPodsStop {
			list = append(list, podIP((d.first+i)%3))
		}
		if at >= newPodsListed {
			list = append(list, podIP(3+i))
		}
	}
	return list
}

// Pool returns a connection pool that trusts the pods.
func (d *Deploy) Pool() *http.Transport {
	roots := x509.NewCertPool()
	roots.AddCert(d.pods[0].Certificate())
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 10}
}

// A DeployResult is how a client fared.
type DeployResult struct {
	Result                              // only its Calls
	FailedGETs, FailedPOSTs, POSTsTwice int
	Shares                              []float64 // of each pod, while all six were well
	Protocol                            string    // of the last response
}

// Play makes calls through rt from the start of the deploy to its end.
func (d *Deploy) Play(t *testing.T, rt http.RoundTripper) (result DeployResult) {
	began, client := time.Now(), &http.Client{Transport: rt, Timeout: 10 * time.Second}
	d.began.Store(&began)
	var running sync.WaitGroup
	var mu sync.Mutex
	for i := range 3 {
		running.Go(func() {
			time.Sleep(oldPodsStop)
			_ = d.pods[i].Config.Shutdown(t.Context())
		})
	}
	for n := 0; d.at() < deployEnds; n++ {
		running.Go(func() {
			call, isPost := Call{Began: d.at()}, n%4 == 0
			protocol, err := d.call(client, n, isPost)
			call.Took, call.OK = d.at()-call.Began, err == nil
			mu.Lock()
			defer mu.Unlock()
			switch result.Calls = append(result.Calls, call); {
			case call.OK:
				result.Protocol = protocol
			case isPost:
				result.FailedPOSTs++
			default:
				result.FailedGETs++
			}
		})
		time.Sleep(callEvery)
	}
	running.Wait()

	var total float64
	for i := range d.pods {
		result.Shares = append(result.Shares, float64(d.pods[i].counted.Load()))
		total += result.Shares[i]
	}
	for i := range result.Shares {
		result.Shares[i] /= total
	}
	result.POSTsTwice = int(d.postsTwice.Load())
	return result
}

func (d *Deploy) call(client *http.Client, n int, isPost bool) (protocol string, err error) {
	var resp *http.Response
	if isPost {
		resp, err = client.Post(d.URL, "text/plain", strings.NewReader(strconv.Itoa(n)))
	} else {
		resp, err = client.Get(d.URL)
	}
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	return string(body), err
}
