package origin

import (
	"fmt"
	"net/url"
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
	return nil, fmt.Errorf("bad origin %q: %s", withoutSecrets(text), problem)
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && n > 0
}

func withoutSecrets(text string) string {
	if at := strings.LastIndex(text, "@"); at >= 0 {
		scheme, _, hasScheme := strings.Cut(text[:at], "://")
		if text = text[at+1:]; hasScheme {
			text = scheme + "://" + text
		}
	}
	if query := strings.IndexAny(text, "?#"); query >= 0 {
		text = text[:query+1]
	}
	return text
}
