package outbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/retry/retry/internal/idemkey"
	urls "github.com/retry/retry/internal/origin"
)

// An originID stands for a scheme, a host and an effective port.
type originID [16]byte

func originOf(u *url.URL) originID {
	sum := sha256.Sum256([]byte(u.Scheme + "://" + urls.HostPort(u)))
	return originID(sum[:len(originID{})])
}

// capture checks req and returns it as a record of at most limit bytes. Its errors quote neither the
// URL nor a header's value.
func capture(req *http.Request, limit int64) ([]byte, originID, error) {
	if req == nil {
		return nil, originID{}, errors.New("outbox: the request is nil")
	}
	body := cmp.Or[io.ReadCloser](req.Body, http.NoBody)
	defer body.Close()
	target, err := sendable(req)
	if err != nil {
		return nil, originID{}, fmt.Errorf("outbox: request refused: %w", err)
	}
	m := Message{Method: cmp.Or(req.Method, http.MethodGet), URL: req.URL.String(), Host: req.Host, Header: keyed(req.Header)}
	record := bytes.NewBuffer(encodeHead(m))
	room := limit - int64(record.Len()) - sumSize

	size := req.ContentLength
	if size <= room {
		record.Grow(int(max(size, 0)) + bytes.MinRead)
		if size, err = record.ReadFrom(io.LimitReader(body, room+1)); err != nil {
			return nil, originID{}, fmt.Errorf("outbox: reading the request's body: %w", err)
		}
	}
	switch {
	case size > room:
		return nil, originID{}, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	case req.ContentLength > 0 && size != req.ContentLength:
		return nil, originID{}, fmt.Errorf("outbox: request refused: its ContentLength is %d, but its body has %d bytes", req.ContentLength, size)
	}
	return seal(record.Bytes()), originOf(target), nil
}

// RFC 9110, sections 5.6.2 and 5.5.
var (
	token   = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	control = regexp.MustCompile(`[\x00-\x08\x0a-\x1f\x7f]`)
)

const useTransport = "credentials would be stored in clear and grow stale; add them in the client's transport"

// sendable returns the URL of req as it will be read back. What net/http would refuse before it
// connects must be refused now: at delivery it would look like being offline, and block the queue.
func sendable(req *http.Request) (*url.URL, error) {
	if req.URL == nil {
		return nil, errors.New("it has no URL")
	}
	target, err := url.Parse(req.URL.String())
	switch {
	case req.URL.User != nil:
		return nil, errors.New("its URL has userinfo: " + useTransport)
	case err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" ||
		target.Host != req.URL.Host || req.URL.Opaque != "":
		return nil, errors.New("its URL is not of the form http://host/path or https://host/path")
	case target.RequestURI() != req.URL.RequestURI():
		return nil, errors.New("its path or query would not be read back as it is; escape a # in the query as %23")
	case req.Method != "" && !token.MatchString(req.Method):
		return nil, errors.New("its method is malformed")
	case control.MatchString(req.Host) || strings.ContainsAny(req.Host, " \t/"):
		return nil, errors.New("its Host is malformed")
	case len(req.Trailer) > 0:
		return nil, errors.New("it has trailers, which are not stored")
	}
	for name, values := range req.Header {
		switch canonical := http.CanonicalHeaderKey(name); {
		case canonical == "Authorization", canonical == "Proxy-Authorization", canonical == "Cookie":
			return nil, fmt.Errorf("it has the header %s: %s", canonical, useTransport)
		case !token.MatchString(name):
			return nil, errors.New("a header's name is malformed")
		case slices.ContainsFunc(values, control.MatchString):
			return nil, fmt.Errorf("the header %s has a control character", name)
		}
	}
	return target, nil
}

// keyed returns a copy of h that has an Idempotency-Key to send.
func keyed(h http.Header) http.Header {
	copied := make(http.Header, len(h)+1)
	maps.Copy(copied, h)
	for name, values := range h {
		if strings.EqualFold(name, idemkey.Name) {
			if idemkey.Filled(values) {
				return copied
			}
			delete(copied, name)
		}
	}
	copied.Set(idemkey.Name, idemkey.New())
	return copied
}

// request makes m a request again.
func (m Message) request(ctx context.Context) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, m.Method, m.URL, bytes.NewReader(m.Body))
	if err != nil {
		return nil, errDamaged
	}
	req.Host, req.Header = m.Host, m.Header.Clone()
	return req, nil
}
