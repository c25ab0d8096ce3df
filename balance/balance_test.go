package balance_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/balance"
)

func TestAddressesTakeTurnsUnderTheOriginsName(t *testing.T) {
	inCluster(t, "a b:81 c", func(c *cluster, rt *balance.Transport) {
		assert.Equal(c, "a b:81 c a b:81 c", c.pods(rt, 6))
		text, err := c.send(rt, http.MethodGet, "HTTP://Orders.test:80/", nil)
		require.NoError(c, err)
		assert.Equal(c, "a Orders.test:80", text)
	})
}

func TestAddressesAreReadInAnySpelling(t *testing.T) {
	inCluster(t, "", func(c *cluster, rt *balance.Transport) {
		c.listed = []string{" A ", "a:80", "a:", "", "::1", "[::1]", "[::2]:81", "fe80::1%enP2"}
		c.pods(rt, 1)
		assert.Equal(c, []balance.AddressStatus{
			{Origin: service, Address: "[::1]:80"}, {Origin: service, Address: "[::2]:81"}, {Origin: service, Address: "[fe80::1%enP2]:80"},
			{Origin: service, Address: "a:80"},
		}, rt.Status())
	})
}

func TestOtherRequestsGoToTheBase(t *testing.T) {
	inCluster(t, "a", func(c *cluster, rt *balance.Transport) {
		text, err := c.send(rt, http.MethodGet, "http://orders.test:81", nil)
		require.NoError(c, err)
		assert.Equal(c, "orders.test:81 orders.test:81", text)

		proxied := balance.New(&http.Transport{DialContext: c.dial, Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy"})}, c.resolve, service)
		assert.Equal(c, "proxy", c.pods(proxied, 1))
		assert.Zero(c, c.lookups)
	})
}

func TestABadSetUpFailsEveryCall(t *testing.T) {
	ownTLS := &http.Transport{DialTLSContext: new(net.Dialer).DialContext}
	for want, rt := range map[string]*balance.Transport{
		"no origin":       balance.New(nil, nil),
		"a password":      balance.New(nil, nil, "http://me:secret@orders.test", service),
		"DialTLSContext":  balance.New(ownTLS, nil, service),
		"not made by New": {},
	} {
		body := &upload{Reader: strings.NewReader("order")}
		_, err := (&cluster{T: t}).send(rt, http.MethodPost, service, body)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
		assert.False(t, retry.Retryable(nil, nil, err))
		assert.Equal(t, 1, body.closes)
	}
}

func TestAPOSTPassesOverAddressesThatGiveNoConnection(t *testing.T) {
	inCluster(t, "refuses distant a", func(c *cluster, rt *balance.Transport) {
		start, body := time.Now(), &upload{Reader: strings.NewReader("order")}
		text, err := c.send(rt, http.MethodPost, service, body)
		require.NoError(c, err)
		assert.Equal(c, "a orders.test order", text)
		assert.Equal(c, 2010*time.Millisecond, time.Since(start))
		assert.Equal(c, 1, body.closes)
		assert.Equal(c, "a a a", c.pods(rt, 3))
		assert.Equal(c, []bool{false, true, true}, []bool{rt.Status()[0].Down, rt.Status()[1].Down, rt.Status()[2].Down})
	})
}

func TestTheLastAddressHasAsLongAsItNeeds(t *testing.T) {
	inCluster(t, "refuses distant", func(c *cluster, rt *balance.Transport) { assert.Equal(c, "distant", c.pods(rt, 1)) })
}

func TestIfNoAddressConnects(t *testing.T) {
	inCluster(t, "refuses1 refuses2", func(c *cluster, rt *balance.Transport) {
		body := &upload{Reader: strings.NewReader("order")}
		_, err := c.send(rt, http.MethodPost, service, body)
		require.ErrorIs(c, err, syscall.ECONNREFUSED)
		assert.Equal(c, 1, body.closes)
	})
}

func TestNothingThatWasSentIsSentAgain(t *testing.T) {
	inCluster(t, "drops a", func(c *cluster, rt *balance.Transport) {
		_, err := c.send(rt, http.MethodGet, service, nil)
		require.Error(c, err)
		assert.Zero(c, c.count("a"))
	})
}

func TestNetHTTPsOwnResendMovesOnIfItGetsNoConnection(t *testing.T) {
	inCluster(t, "a b", func(c *cluster, _ *balance.Transport) {
		dials := 0
		rt := balance.New(&http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials++; dials > 2 {
				address = "refuses"
			}
			return c.dial(ctx, network, address)
		}}, c.resolve, service)
		c.pods(rt, 2)
		_, err := c.send(rt, http.MethodGet, service+"/drop", nil)
		require.ErrorIs(c, err, syscall.ECONNREFUSED)
		assert.Equal(c, []string{"a", "b", "a", "b"}, c.requests)
	})
}

func TestACallersOwnFaultsCountAgainstNoAddress(t *testing.T) {
	inCluster(t, "distant1 distant2", func(c *cluster, rt *balance.Transport) {
		ctx, cancel := context.WithCancel(c.Context())
		time.AfterFunc(time.Second, cancel)
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, service, nil)
		_, err := rt.RoundTrip(req) //nolint:bodyclose // there is none
		require.ErrorIs(c, err, context.Canceled)

		req = req.WithContext(c.Context())
		req.Header.Set("Bad Name", "")
		_, err = rt.RoundTrip(req) //nolint:bodyclose // there is none
		require.ErrorContains(c, err, "invalid header")
		for _, s := range rt.Status() {
			assert.Equal(c, balance.AddressStatus{Origin: service, Address: s.Address}, s)
		}
	})
}

func TestABadAddressGetsFewCalls(t *testing.T) {
	for _, bad := range []string{"busy", "lost", "slow", "drops", "cuts"} {
		for _, hedging := range []retry.Option{nil, retry.WithHedging()} {
			inCluster(t, "a b "+bad, func(c *cluster, rt *balance.Transport) {
				retrier := retry.New(rt, hedging)
				for range 600 {
					_, _ = c.send(retrier, http.MethodGet, service, nil)
				}
				assert.Less(c, c.count(bad), 30, bad)
			})
		}
	}
}

func TestAnAddressThatHedgesOutrunGetsFewCalls(t *testing.T) {
	inCluster(t, "a b slow", func(c *cluster, rt *balance.Transport) {
		assert.NotContains(c, c.pods(retry.New(rt, retry.WithHedgeAfter(20*time.Millisecond)), 300), "slow")
		assert.Less(c, c.count("slow"), 15)
	})
}

func TestARetryMovesOnEvenToABusierAddress(t *testing.T) {
	inCluster(t, "slow busy", func(c *cluster, rt *balance.Transport) {
		go c.pods(rt, 1)
		synctest.Wait()
		assert.Equal(c, "busy slow", c.pods(rt, 2))
	})
}

func TestTheListIsRefreshedBehindTheCalls(t *testing.T) {
	inCluster(t, "a b", func(c *cluster, rt *balance.Transport) {
		c.pods(rt, 2)
		c.list("b c")
		c.lookupFor = time.Second
		start := time.Now()
		c.pods(rt, 500)
		assert.Equal(c, 5*time.Second, time.Since(start), "no call has waited")
		assert.ElementsMatch(c, []string{"b", "c"}, strings.Fields(c.pods(rt, 2)))
		assert.Equal(c, []int{0, 1, 1}, []int{c.connections("a"), c.connections("b"), c.connections("c")})
		assert.Equal(c, 2, c.lookups)
	})
}

func TestNoCallUsesAStaleListUnlessTheLookUpFails(t *testing.T) {
	inCluster(t, "a", func(c *cluster, rt *balance.Transport) {
		c.pods(rt, 1)
		for _, change := range []func(){func() { c.listed = []string{"b"} }, func() { c.listed = nil }, func() { c.listed, c.lookupErr = []string{"c"}, errors.New("no") }} {
			time.Sleep(31 * time.Second)
			c.with(change)
			assert.Equal(c, "b", c.pods(rt, 1))
		}
	})
}

func TestAnAddressThatGoesFinishesItsCalls(t *testing.T) {
	inCluster(t, "a", func(c *cluster, rt *balance.Transport) {
		go func() {
			time.Sleep(35 * time.Second)
			c.list("b")
			c.pods(rt, 1)
		}()
		text, err := c.send(rt, http.MethodGet, service+"/long", nil)
		require.NoError(c, err)
		assert.Equal(c, "a orders.test", text)
		assert.Zero(c, c.connections("a"))
	})
}

func TestANameWithNoAddressYetIsRetriedWhateverTheMethod(t *testing.T) {
	inCluster(t, "", func(c *cluster, rt *balance.Transport) {
		_, err := c.send(rt, http.MethodGet, service, nil)
		require.EqualError(c, err, "dial tcp: lookup orders.test: no addresses")
		time.AfterFunc(time.Second, func() { c.list("a") })
		text, err := c.send(retry.New(rt), http.MethodPost, service, strings.NewReader("order"))
		require.NoError(c, err)
		assert.Equal(c, "a orders.test order", text)
	})
}

func TestANameThatIsGoneLosesItsAddresses(t *testing.T) {
	inCluster(t, "a", func(c *cluster, rt *balance.Transport) {
		c.pods(rt, 1)
		c.with(func() { c.lookupErr = &net.DNSError{Err: "no such host", IsNotFound: true} })
		c.pods(rt, 2900) // for 29 s
		time.Sleep(31 * time.Second)
		_, err := c.send(rt, http.MethodGet, service, nil)
		require.ErrorContains(c, err, "no such host")
		assert.Empty(c, rt.Status())
	})
}

func TestAnAddressThatIsOnlyBusyIsNotDown(t *testing.T) {
	inCluster(t, "a b", func(c *cluster, _ *balance.Transport) {
		rt := balance.New(&http.Transport{DialContext: c.dial, MaxConnsPerHost: 1}, c.resolve, service)
		for range 4 {
			go c.send(rt, http.MethodGet, service+"/long", nil) //nolint:errcheck // only the status matters
		}
		time.Sleep(3 * time.Second)
		assert.Equal(c, []bool{false, false}, []bool{rt.Status()[0].Down, rt.Status()[1].Down})
		time.Sleep(2 * time.Minute)
	})
}

func TestCallsShareALookUpAndCanLeaveIt(t *testing.T) {
	inCluster(t, "a", func(c *cluster, rt *balance.Transport) {
		c.lookupFor = 5 * time.Second
		_, err := (&http.Client{Transport: rt, Timeout: time.Second}).Get(service) //nolint:bodyclose // there is none
		require.ErrorIs(c, err, context.DeadlineExceeded)
		assert.Equal(c, "a", c.pods(rt, 1))
		assert.Equal(c, 1, c.lookups)
	})
}

func TestASilentAddressCostsOnlyTheFirstCallsThatHaveAShortTimeout(t *testing.T) {
	for name, client := range map[string]func(http.RoundTripper) *http.Client{
		"a client's timeout": func(rt http.RoundTripper) *http.Client {
			return &http.Client{Transport: retry.New(rt), Timeout: time.Second}
		},
		"an attempt timeout": func(rt http.RoundTripper) *http.Client {
			return &http.Client{Transport: retry.New(rt, retry.WithAttemptTimeout(time.Second), retry.WithMaxAttempts(1))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, "a silent b", func(c *cluster, rt *balance.Transport) {
				client, failed := client(rt), 0
				for range 1500 {
					time.Sleep(100 * time.Millisecond)
					resp, err := client.Post(service, "", strings.NewReader("order"))
					if err != nil {
						failed++
						continue
					}
					require.NoError(c, resp.Body.Close())
				}
				assert.Equal(c, 1, failed)
			})
		})
	}
}

func TestAnAddressThatIsSlowToConnectIsTakenBack(t *testing.T) {
	inCluster(t, "a distant", func(c *cluster, rt *balance.Transport) {
		for range 100 {
			c.pods(rt, 1)
			time.Sleep(time.Second)
		}
		assert.Contains(c, c.pods(rt, 4), "distant")
	})
}
