package origin

import (
	"cmp"
	"net"
	"net/url"
	"strings"
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// Port returns u's port, or else that of its scheme.
func Port(u *url.URL) string { return cmp.Or(u.Port(), defaultPorts[u.Scheme]) }

// HostPort returns u's host in lower case, with its [Port]. Outbox files store a hash of it, so its form must not change.
func HostPort(u *url.URL) string { return net.JoinHostPort(strings.ToLower(u.Hostname()), Port(u)) }
