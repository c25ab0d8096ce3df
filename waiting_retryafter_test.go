package retry_test

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

const (
	none    time.Duration = -1
	longest time.Duration = math.MaxInt64
)

// Each value is read against the date in dated. A "|" separates header lines.
var retryAfterValues = map[string]time.Duration{
	"120":                             2 * time.Minute,
	"0":                               0,
	"007":                             7 * time.Second,
	"\t42 ":                           42 * time.Second,
	"2.0":                             2 * time.Second,
	"0.25":                            250 * time.Millisecond,
	"9223372037":                      longest,
	"99999999999999999999999":         longest,
	"":                                none,
	"-1":                              none,
	"+1":                              none,
	"1e3":                             none,
	"0x10":                            none,
	"NaN":                             none,
	"Inf":                             none,
	"²":                               none,
	"soon":                            none,
	"5|9":                             9 * time.Second,
	"5, 9":                            9 * time.Second,
	"soon|9":                          9 * time.Second,
	"Sun, 06 Nov 2033 08:49:37 GMT":   7 * time.Second,
	"Sunday, 06-Nov-33 08:49:37 GMT":  7 * time.Second,
	"Sun Nov  6 08:49:37 2033":        7 * time.Second,
	"Sun, 6 Nov 2033 08:49:37 GMT":    7 * time.Second,
	"Sun, 06 Nov 2033 08:49:37 UTC":   7 * time.Second,
	"Sun, 06 Nov 2033 09:49:37 +0100": 7 * time.Second,
	"2033-11-06T08:49:37Z":            7 * time.Second,
	"Sun, 06 Nov 2033 08:49:00 GMT":   0,
	"Sun, 06 Nov 2033 08:49:37 PST":   none,
	"Fri, 31 Dec 9999 23:59:59 GMT":   longest,

	"sun, 06 nov 2033 08:49:37 gmt":       7 * time.Second,
	"Sun,06  Nov  2033\t08:49:37 GMT":     7 * time.Second,
	"Sun, 06-Nov-2033 08:49:37 GMT":       7 * time.Second,
	"2033-11-06t09:49:37.5+01:00":         7500 * time.Millisecond,
	"3, Sun, 06 Nov 2033 08:49:37 GMT, 5": 7 * time.Second,
	"Sunday, 06-Nov-33 08:49:37 PST":      none,
	"Sun, 06 Nov 2033 08:49:37 GMT+2":     none,
	".":                                   none,
	"1.2.3":                               none,
	"1..2":                                none,
	"1m":                                  time.Minute,
	"30s":                                 30 * time.Second,
	" 1M0S":                               time.Minute,
	"1h 30m":                              90 * time.Minute,
	"1.5s":                                1500 * time.Millisecond,
	"250ms":                               250 * time.Millisecond,
	"30 seconds":                          30 * time.Second,
	"2 min, 9":                            2 * time.Minute,
	"99999999999h":                        longest,
	"-30s":                                none,
	"s":                                   none,
	"3 days":                              none,
	"1 2":                                 none,
}

func dated(value string) *http.Response {
	return &http.Response{Header: http.Header{"Date": {"Sun, 06 Nov 2033 08:49:30 GMT"}, "Retry-After": strings.Split(value, "|")}}
}

func TestRetryAfterSpellings(t *testing.T) {
	for value, want := range retryAfterValues {
		got, ok := retry.RetryAfter(dated(value))
		assert.Equal(t, want != none, ok, "%q", value)
		assert.Equal(t, max(want, 0), got, "%q", value)
	}
	for _, resp := range []*http.Response{nil, {}} {
		_, ok := retry.RetryAfter(resp)
		assert.False(t, ok)
	}
}

func TestRetryAfterUsesOurClockWithoutAUsableDate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, date := range [][]string{nil, {"yesterday"}} {
			resp := dated(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
			resp.Header["Date"] = date
			got, _ := retry.RetryAfter(resp)
			assert.Equal(t, time.Hour, got)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	for value := range retryAfterValues {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		wait, ok := retry.RetryAfter(dated(value))
		require.GreaterOrEqual(t, wait, time.Duration(0))
		require.True(t, ok || wait == 0)

		// Lines that a proxy has joined mean the same, and one more value never shortens the wait.
		joined, ok := retry.RetryAfter(dated(strings.ReplaceAll(value, "|", ", ") + ", 9"))
		require.True(t, ok)
		require.Equal(t, max(wait, 9*time.Second), joined)
	})
}

// The Date is read once, so that the time does not grow with the square of the header's size.
func TestRetryAfterReadsALongDateOnce(t *testing.T) {
	resp := &http.Response{Header: http.Header{
		"Retry-After": {strings.Repeat("1 Jan 2030 00:00:00 GMT,", 1000)}, "Date": {"1 Jan 2029 00:00:00 GMT"},
	}}
	withDate := testing.AllocsPerRun(1, func() { retry.RetryAfter(resp) })
	resp.Header.Del("Date")
	assert.InDelta(t, testing.AllocsPerRun(1, func() { retry.RetryAfter(resp) }), withDate, 100)
}
