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

// Reproducible builds give every file one made-up time, such as the first second of 1970 or 1980.
const firstRealYear = 1990

// A head is what a response's status and header say about the bytes in its body.
type head struct {
	status int
	span   span // zero if it does not say which bytes they are

	etag, modified, date string // each may be empty
	encoding             string
	decompressed         bool // by net/http, so that offsets in the body mean nothing to the server
	noRanges             bool
}

func headOf(resp *http.Response) head {
	h := head{
		status: resp.StatusCode, span: spanOf(resp),
		etag: joined(resp.Header["Etag"]), modified: joined(resp.Header["Last-Modified"]), date: joined(resp.Header["Date"]),
		encoding: encodingOf(resp.Header), decompressed: resp.Uncompressed,
		noRanges: strings.EqualFold(joined(resp.Header["Accept-Ranges"]), "none"),
	}
	if strings.Trim(h.etag, `"`) == "" {
		h.etag = ""
	}
	return h
}

// HasValidator reports whether resp has an ETag or a Last-Modified, without which nothing is
// Possible. It is much cheaper.
func HasValidator(resp *http.Response) bool {
	return resp.Header["Etag"] != nil || resp.Header["Last-Modified"] != nil
}

// allowsRanges reports whether the validator tells versions apart well enough to ask for a range.
func (h head) allowsRanges() bool {
	return !h.decompressed && !h.noRanges && (h.hasStrongETag() || h.hasSettledTime())
}

// hasStrongETag reports whether the ETag changes whenever the bytes do.
func (h head) hasStrongETag() bool { return h.etag != "" && !h.hasWeakETag() && !h.etagIsMadeOfTime() }

// hasWeakETag counts several ETags as weak too.
func (h head) hasWeakETag() bool {
	return strings.HasPrefix(strings.ToUpper(h.etag), "W/") || strings.Contains(h.etag, ",")
}

// hasSettledTime reports whether Last-Modified would change if the bytes did. It would not for a body
// that is compressed, since one file can be compressed in many ways.
func (h head) hasSettledTime() bool {
	modified, err := http.ParseTime(h.modified)
	date, dateErr := http.ParseTime(h.date)
	return err == nil && dateErr == nil && date.Sub(modified) >= settled && modified.Year() >= firstRealYear &&
		h.encoding == "" && !h.hasWeakETag()
}

// nginx makes an ETag of the modification time and the size, in hexadecimal.
var nginxETag = regexp.MustCompile(`^"?[[:xdigit:]]{8}-[[:xdigit:]]+"?$`)

// etagIsMadeOfTime reports whether the ETag may be no more than the file's size and the second in
// which it was modified. It then says no more than Last-Modified does.
func (h head) etagIsMadeOfTime() bool {
	modified, err := http.ParseTime(h.modified)
	if err != nil {
		return nginxETag.MatchString(h.etag)
	}
	const fewestDigits = 5 // a shorter number could be in any ETag by chance
	etag := strings.ToLower(strings.Trim(h.etag, `"`))
	for _, count := range [...]int64{modified.Unix(), modified.UnixMilli(), modified.UnixMicro(), modified.UnixNano()} {
		for _, base := range [...]int{16, 10, 36} {
			digits := strconv.FormatInt(count, base)
			if strings.HasPrefix(etag, digits+"-") || len(digits) >= fewestDigits && strings.Contains(etag, digits) {
				return true
			}
		}
	}
	return false
}

// ifRange returns the value for If-Range. An ETag with no quotes, as Azure's, is not valid there.
func (h head) ifRange() (_ string, ok bool) {
	if h.etag == "" {
		return h.modified, true
	}
	return h.etag, strings.HasPrefix(h.etag, `"`)
}

// sameTime reports whether two dates are equal, however they are spelled.
func sameTime(a, b string) bool {
	timeA, errA := http.ParseTime(a)
	timeB, errB := http.ParseTime(b)
	return a == b || errA == nil && errB == nil && timeA.Equal(timeB)
}

func joined(values []string) string { return strings.TrimSpace(strings.Join(values, ",")) }

func encodingOf(h http.Header) string {
	name := strings.ToLower(strings.ReplaceAll(joined(h["Content-Encoding"]), " ", ""))
	if name == "identity" {
		return ""
	}
	return name
}
