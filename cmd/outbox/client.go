package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/retry/retry/internal/outboxapi"
	"github.com/retry/retry/outbox"
)

// A client calls an outbox's Handler: a service's, or one in this process for a file.
type client struct {
	base  *url.URL
	send  func(*http.Request) (*http.Response, error)
	close func() error
}

func isURL(target string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(strings.TrimSpace(target)), "://")
	return found && (scheme == "http" || scheme == "https")
}

func connect(target string) (*client, error) {
	base, err := url.Parse(strings.TrimSpace(target))
	if err != nil || base.User != nil || base.RawQuery != "" {
		return nil, usageError("the URL is malformed, or has a password or a query; put a token in $OUTBOX_TOKEN")
	}
	base.Path = cmp.Or(base.Path, "/") // or else JoinPath would make a relative path
	web := &http.Client{Timeout: time.Minute, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &client{base: base, close: func() error { return nil }, send: func(req *http.Request) (*http.Response, error) {
		if token := strings.TrimSpace(os.Getenv("OUTBOX_TOKEN")); token != "" {
			req.Header.Set("Authorization", "Bearer "+token)
		}
		return web.Do(req)
	}}, nil
}

// open opens the outbox at path. Open mends and migrates a file, so a command that only reads gets a copy.
func open(path string, onlyReads bool) (*client, error) {
	lock, err := lockToRead(path)
	if err != nil {
		return nil, err
	}
	opened := path
	if onlyReads {
		opened, err = copyOf(path)
		defer os.Remove(opened) //nolint:errcheck // Windows refuses while it is open; see close below
	}
	if err = errors.Join(err, lock.Close()); err != nil {
		return nil, err
	}
	box, err := outbox.Open(opened, nil)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), opened, path))
	}
	handler := outbox.Handler(box, func(*http.Request) bool { return true })
	return &client{
		base: &url.URL{Path: "/"},
		send: func(req *http.Request) (*http.Response, error) {
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, req)
			return recorder.Result(), nil
		},
		close: func() error {
			if onlyReads {
				defer os.Remove(opened) //nolint:errcheck // on other systems it is gone already
			}
			return box.Close()
		},
	}, nil
}

// lockToRead keeps others from changing the file. It fails for one that is missing, empty or wiped,
// which Open would take for a new outbox.
func lockToRead(path string) (io.Closer, error) {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	switch system, ok := errors.AsType[*os.PathError](err); {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, outbox.ErrInUse
	case err != nil && (!ok || system.Op != "open"):
		return nil, fmt.Errorf("%s is not an outbox file, or is damaged", path)
	}
	return db, err
}

// copyOf copies a file to a temporary one that only this user can read.
func copyOf(path string) (copyPath string, _ error) {
	from, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer from.Close() //nolint:errcheck // nothing was written
	to, err := os.CreateTemp("", "outbox-copy")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(to, from)
	return to.Name(), errors.Join(err, to.Close())
}

// A messageError is a failure that is about one message, so that a command can go on to the next.
type messageError struct{ error }

// call makes one request of the API, and decodes its answer.
func call[T any](c *client, method, route string, query url.Values) (answer T, _ error) {
	u := c.base.JoinPath(route)
	u.RawQuery = query.Encode()
	resp, err := c.send(&http.Request{Method: method, URL: u, Header: http.Header{}})
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	var failure outboxapi.Failure
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")) // a proxy may add a charset
	body, isAPI := json.NewDecoder(resp.Body), mediaType == "application/json"
	switch {
	case isAPI && resp.StatusCode == http.StatusOK:
		err = body.Decode(&answer)
		return answer, err
	case !isAPI || body.Decode(&failure) != nil || failure.Error == "":
		return answer, fmt.Errorf("the answer, %d %s, is not from an outbox's handler", resp.StatusCode, http.StatusText(resp.StatusCode))
	case resp.StatusCode == http.StatusBadRequest:
		return answer, usageError(failure.Error)
	case resp.StatusCode == http.StatusForbidden:
		return answer, fmt.Errorf("%s (403); check $OUTBOX_TOKEN", failure.Error)
	case resp.StatusCode == http.StatusNotFound, resp.StatusCode == http.StatusConflict:
		return answer, messageError{errors.New(failure.Error)}
	}
	return answer, errors.New(failure.Error)
}
