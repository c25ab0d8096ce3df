package origin

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Parse reads "scheme://host[:port]", in any case, with or without a last slash.
// Its error names the text, but without the parts that can hold a secret.
func Parse(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	var problem string
	switch {
	case err != nil, u.Hostname() == "", u.Scheme != "http" && u.Scheme != "https":
		problem = "it is not like http://host or https://host:port"
	case u.User != nil:
		problem = "it has a user name or a password"
	case u.Path != "" && u.Path != "/", u.RawQuery != "", u.Fragment != "":
		problem = "it has more than a scheme, a host and a port"
	case !validPort(u.Port()):
		problem = "its port is out of range"
	default:
		return &url.URL{Scheme: u.Scheme, Host: strings.TrimSuffix(strings.ToLower(u.Host), ":")}, nil
	}
	return nil, fmt.Errorf("bad origin %q: %s", Redact(text), problem)
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && n > 0
}

// Redact returns only the scheme, host and port of text, a URL that may be malformed: all else can
// hold a secret. If it is unclear where a password ends and the host begins, it returns "...".
func Redact(text string) string {
	parts := urlParts.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return "..."
	}
	return parts[1] + parts[2]
}

// The groups are the scheme and the host. Between them may be a user, and after them anything but an @.
var urlParts = regexp.MustCompile(`^([[:alpha:]]+://)?(?:[^/?#]*@)?((?:[\pL\d._-]*|\[[[:xdigit:]:.]*\])(?::\d*)?)(?:[/?#][^@]*)?$`)
