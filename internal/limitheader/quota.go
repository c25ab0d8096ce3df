package limitheader

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Unknown is a Quota's count or reset that the server did not give, or gave in no usable form.
const Unknown = -1

// A Quota is what a response announces of one limit.
type Quota struct {
	Remaining float64       // how much may still be spent
	Reset     time.Duration // until there is more
	Absolute  bool          // Reset was given as a moment, and not as a length of time
	Refills   bool          // each Reset brings back one request, and not the whole quota
	Tokens    bool          // it counts something other than requests
}

// A family is one vendor's names for a quota's headers, with * for Remaining, Reset and Limit.
type family struct {
	pattern   string
	untilFull bool // the quota refills steadily, and the reset is when it will be full
	tokens    bool
}

var families = [...]family{
	{pattern: "Ratelimit-*"},                // the IETF drafts up to -06, GitLab
	{pattern: "X-Ratelimit-*"},              // GitHub, Discord, Reddit
	{pattern: "X-Rate-Limit-*"},             // Okta, X
	{"X-Ratelimit-*-Requests", true, false}, // OpenAI
	{"X-Ratelimit-*-Tokens", true, true},
	{"Anthropic-Ratelimit-Requests-*", true, false},
	{"Anthropic-Ratelimit-Tokens-*", true, true},
	{"Anthropic-Ratelimit-Input-Tokens-*", true, true},
	{"Anthropic-Ratelimit-Output-Tokens-*", true, true},
}

// Announces reports whether h may announce a quota. It is much cheaper than Quotas.
// A response that has been in a cache announces none, since its figures are old.
func Announces(h http.Header) bool {
	for name := range h {
		if strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit") {
			return count(h.Get("Age")) <= 0
		}
	}
	return false
}

// Quotas returns the quotas that h announces with a reset. A reset that is a moment is measured from now.
func Quotas(h http.Header, now time.Time) (quotas []Quota) {
	if !Announces(h) {
		return nil
	}
	add := func(f family, remaining, reset, limit string) {
		q := Quota{Remaining: count(remaining), Tokens: f.tokens}
		q.Reset, q.Absolute = parseReset(reset, now)
		if q.Reset == Unknown || q.Remaining == Unknown && remaining != "" {
			return
		}
		switch spent := count(limit) - q.Remaining; {
		case f.tokens: // nobody knows how many the next request needs, but there is room long before all are back
			q.Reset, q.Refills = q.Reset/5, true
		case f.untilFull && q.Remaining >= 0 && spent >= 1:
			q.Reset, q.Refills = time.Duration(float64(q.Reset)/spent), true
		}
		quotas = append(quotas, q)
	}
	for _, f := range families {
		get := func(word string) string {
			return strings.Join(h[strings.Replace(f.pattern, "*", word, 1)], ",")
		}
		reset := cmp.Or(get("Reset-After"), get("Reset")) // Discord's first needs no clock
		switch counts, resets := strings.Split(get("Remaining"), ","), strings.Split(reset, ","); {
		case reset == "":
		case len(counts) > 1 && len(counts) == len(resets): // one of each for each policy, as from Brave Search
			for i := range counts {
				add(f, counts[i], resets[i], "")
			}
		default:
			add(f, get("Remaining"), reset, get("Limit"))
		}
	}

	// The IETF drafts have given the RateLimit header three forms:
	//
	//	limit=100, remaining=0, reset=30
	//	"hourly";r=0;t=30, "daily";r=900;t=7200
	//	hourly;a=0;w=30
	oldest := map[string]string{}
	for item := range strings.SplitSeq(quoted.ReplaceAllString(strings.Join(h["Ratelimit"], ","), ""), ",") {
		values := map[string]string{}
		for parameter := range strings.SplitSeq(item, ";") {
			name, value, _ := strings.Cut(parameter, "=")
			name = strings.ToLower(strings.TrimSpace(name))
			values[name], oldest[name] = value, value
		}
		if remaining := cmp.Or(values["r"], values["a"]); remaining != "" {
			add(family{}, remaining, cmp.Or(values["t"], values["w"]), "")
		}
	}
	add(family{}, oldest["remaining"], oldest["reset"], "")
	return quotas
}

// Tightest returns the quota in h that allows the fewest requests. A quota of tokens counts only once
// it is spent. clock is the time at which h arrived.
func Tightest(h http.Header, clock time.Time) (Quota, bool) {
	// A Date has whole seconds, so our own clock is the better one unless it is clearly wrong.
	if date := Date(h); clock.Sub(date).Abs() > 2*time.Second {
		clock = date
	}
	quotas := slices.DeleteFunc(Quotas(h, clock), func(q Quota) bool { return q.Remaining == Unknown || q.Tokens && q.Remaining > 0 })
	if len(quotas) == 0 {
		return Quota{}, false
	}
	return slices.MinFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), cmp.Compare(b.Reset, a.Reset))
	}), true
}

var quoted = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// count reads a number that may have a fraction, parameters, or a repeat after a comma.
func count(value string) float64 {
	value, _, _ = strings.Cut(value, ";")
	value, _, _ = strings.Cut(value, ",")
	if n, err := strconv.ParseFloat(strings.TrimSpace(value), 64); err == nil && 0 <= n && n < 1e18 {
		return n
	}
	return Unknown
}

// parseReset reads seconds from now, a length like "6m0s", a Unix time or a date.
func parseReset(value string, now time.Time) (_ time.Duration, absolute bool) {
	date := UnixToDate(value, now)
	if wait, ok := Wait([]string{date}, now); ok {
		return wait, strings.Contains(date, ":")
	}
	return Unknown, false
}

// UnixToDate rewrites a Unix time in seconds or milliseconds as a date, and leaves any other value alone.
// A number is a Unix time in seconds if it lies within a year of now, or further ahead.
func UnixToDate(value string, now time.Time) string {
	since, ok := Seconds(value)
	if !ok || time.Unix(0, 0).Add(since).Before(now.AddDate(-1, 0, 0)) {
		return value
	}
	date := time.Unix(0, 0).Add(since)
	if n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); err == nil && n >= 1e11 {
		date = time.UnixMilli(min(n, 1e14))
	}
	return date.UTC().Format(time.RFC3339Nano)
}
