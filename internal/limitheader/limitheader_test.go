package limitheader

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestAWaitInEachSpelling(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"90": 90 * time.Second, " 1.5 ": 1500 * time.Millisecond, "1m30s": 90 * time.Second, "90 Seconds": 90 * time.Second,
		"5, 90":                           90 * time.Second,
		"99999999999999999999":            math.MaxInt64,
		"Tue, 01 Jan 2030 00:01:30 GMT":   90 * time.Second,
		"tuesday, 01-jan-30 00:01:30 utc": 90 * time.Second,
		"Tue Jan  1 00:01:30 2030":        90 * time.Second,
		"2030-01-01T01:01:30+01:00":       90 * time.Second,
		"Mon, 31 Dec 2029 00:00:00 GMT":   0,
	} {
		got, found := Wait([]string{value}, now)
		assert.True(t, found, value)
		assert.Equal(t, want, got, value)
	}
	for _, value := range []string{"", "-1", "1e3", "soon", "Tue, 01 Jan 2030 00:01:30 PST"} {
		_, found := Wait([]string{value}, now)
		assert.False(t, found, value)
	}
}

func TestTheQuotasThatAHeaderAnnounces(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		header http.Header
		want   []Quota
	}{
		"none":             {http.Header{"Retry-After": {"5"}}, nil},
		"IETF":             {http.Header{"Ratelimit": {`"a;b";r=3;t=30, "day";r=900;t=7200`}}, []Quota{{Remaining: 3, Reset: 30 * s}, {Remaining: 900, Reset: 7200 * s}}},
		"its oldest form":  {http.Header{"Ratelimit": {"limit=100, remaining=0, reset=30"}}, []Quota{{Reset: 30 * s}}},
		"a Unix time":      {http.Header{"X-Ratelimit-Remaining": {"7"}, "X-Ratelimit-Reset": {"1893456060"}}, []Quota{{Remaining: 7, Reset: 60 * s, Absolute: true}}},
		"tokens":           {http.Header{"X-Ratelimit-Remaining-Tokens": {"0"}, "X-Ratelimit-Reset-Tokens": {"50s"}}, []Quota{{Reset: 10 * s, Refills: true, Tokens: true}}},
		"with no reset":    {http.Header{"X-Ratelimit-Remaining": {"7"}}, nil},
		"from a cache":     {http.Header{"Ratelimit": {"q;r=0;t=30"}, "Age": {"5"}}, nil},
		"a count of words": {http.Header{"Ratelimit": {"q;r=few;t=30"}}, nil},
	} {
		assert.Equal(t, tc.want, Quotas(tc.header, now), name)
	}
}
