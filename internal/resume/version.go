package resume

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// settled is how long before its Date a file must have been modified for that time to tell versions
// apart. RFC 9110, section 8.8.2.2, asks for a second if both come from one clock, and otherwise for
// enough to make that irrelevant. We cannot know whose clock made the Date.
const settled = time.Minute

// A version is what a response says about which bytes it holds.
type version struct {
	etag, modified string // the validators; either may be empty
	encoding       string
	decompressed   bool // by net/http, so that offsets in the body mean nothing to the server
	noRanges       bool

	proven bool // any response with the same validator has the same bytes
}

// HasValidator reports whether resp has an ETag or a Last-Modified, without which nothing is
// Possible. It is much cheaper.
func HasValidator(resp *http.Response) bool {
	return resp.Header["Etag"] != nil || resp.Header["Last-Modified"] != nil
}

func versionOf(resp *http.Response) version {
	h := resp.Header
	v := version{
		etag: joined(h["Etag"]), modified: joined(h["Last-Modified"]),
		encoding: encoding(h), decompressed: resp.Uncompressed,
		noRanges: strings.EqualFold(joined(h["Accept-Ranges"]), "none"),
	}
	switch {
	case len(h["Etag"]) > 1, isWeak(v.etag):
	case strings.Trim(v.etag, `"`) != "" && !v.etagIsMadeOfTime():
		v.proven = true
	case v.encoding == "" && !v.decompressed: // one file can be compressed in many ways
		modified, err := parseDate(v.modified)
		date, dateErr := parseDate(h.Get("Date"))
		v.proven = err == nil && dateErr == nil && date.Sub(modified) >= settled
	}
	return v
}

func isWeak(etag string) bool { return len(etag) >= 2 && strings.EqualFold(etag[:2], "W/") }

// nginx makes an ETag of the modification time and the size, in hexadecimal.
var nginxETag = regexp.MustCompile(`^"?[[:xdigit:]]{8}-[[:xdigit:]]+"?$`)

// etagIsMadeOfTime reports whether the ETag may be no more than the file's size and the second in
// which it was modified. A file that is replaced within that second can then keep its ETag.
func (v version) etagIsMadeOfTime() bool {
	const shortestTime = 6 // digits
	if len(v.etag) < shortestTime {
		return false
	}
	modified, err := parseDate(v.modified)
	if err != nil {
		return nginxETag.MatchString(v.etag)
	}
	etag := strings.ToLower(v.etag)
	for _, base := range [...]int{16, 10, 36} {
		if second := strconv.FormatInt(modified.Unix(), base); len(second) >= shortestTime && strings.Contains(etag, second) {
			return true
		}
	}
	return false
}

// validator returns what names the version: its ETag, or else its modification time.
func (v version) validator() string {
	if v.etag != "" {
		return v.etag
	}
	if modified, err := parseDate(v.modified); err == nil {
		return modified.UTC().Format(http.TimeFormat)
	}
	return v.modified
}

// allowsRanges reports whether a range with the same validator can be joined to these bytes.
func (v version) allowsRanges() bool { return v.proven && !v.decompressed && !v.noRanges }

// ifRange returns the value for If-Range. An ETag with no quotes, as Azure's, is not valid there.
func (v version) ifRange() (_ string, ok bool) {
	return v.validator(), v.etag == "" || strings.HasPrefix(v.etag, `"`)
}

func parseDate(value string) (time.Time, error) { return http.ParseTime(strings.TrimSpace(value)) }

func joined(values []string) string { return strings.TrimSpace(strings.Join(values, ",")) }

func encoding(h http.Header) string {
	name := strings.ToLower(strings.ReplaceAll(joined(h["Content-Encoding"]), " ", ""))
	if name == "identity" {
		return ""
	}
	return name
}
