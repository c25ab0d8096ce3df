package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

const hostile = "\x1b[2J\u009b\x7f\u202e\r\n\tend"

// sample returns a file with the dead letters 1 and 2, and the pending message 3.
func sample(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "outbox.db")
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusGone)
			_, _ = io.WriteString(w, "no such hook for CRED1"+hostile)
		}))
		box, err := outbox.Open(path, &http.Client{Transport: server.Transport()})
		require.NoError(t, err)
		for i, body := range []string{hostile, "\xff\x9b", "plain"} {
			require.NoError(t, box.Drain(t.Context()))
			req, err := http.NewRequest(http.MethodPost, "http://hooks.test/"+string(rune('a'+i))+"?token=secret\u009b", strings.NewReader(body))
			require.NoError(t, err)
			req.Header.Set("Note", "\u009b\t.")
			req.Header["X-Api-Key"], req.Header["x-auth-token"], req.Header["Client-Secret"] = []string{"CRED1"}, []string{"CRED2"}, []string{"CRED3", "CRED4"}
			_, err = box.Enqueue(req)
			require.NoError(t, err)
		}
		require.NoError(t, box.Close())
	})
	return path
}

func invoke(args ...string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	status = run(args, &out, &errs)
	return out.String(), errs.String(), status
}

func succeed(t *testing.T, args ...string) string {
	stdout, stderr, status := invoke(args...)
	require.Zero(t, status, stderr)
	return stdout
}

func TestAnOperatorsSession(t *testing.T) {
	path := sample(t)
	assert.Regexp(t, `^pending +1\ndead +2\nbytes +\d+\noldest +(2000|1999)-`, succeed(t, "stats", path))
	assert.Regexp(t, `\n3 +pending .* 0 +POST http://hooks.test +-\n1 +rejected .* 1 +POST http://hooks.test +410\n2 `, succeed(t, "list", path))
	assert.NotContains(t, succeed(t, "LIST", path, "Dead"), "pending")
	assert.Regexp(t, `its answer +no such hook`, succeed(t, "show", path, "1"))

	assert.Equal(t, "requeued  1\n", succeed(t, "requeue", path, "1"))
	assert.JSONEq(t, `{"did": "deleted", "ids": [2]}`, succeed(t, "delete", path, "dead", "-json"))
	assert.JSONEq(t, `[]`, succeed(t, "--json", "list", path, "dead"))
	assert.Regexp(t, `^bytes before +\d{6}\nbytes after +\d{5}\n$`, succeed(t, "compact", path))

	stdout, stderr, status := invoke("delete", path, "1,", "9", "3")
	assert.Equal(t, 1, status)
	assert.Equal(t, "deleted  2\n", stdout)
	assert.Equal(t, "outbox: no such message: 9\n", stderr)
	assert.JSONEq(t, `{"pending": 0, "dead": 0, "bytes": 0}`, succeed(t, "stats", "-json", path))
}

func TestStoredTextCannotControlTheTerminal(t *testing.T) {
	path := sample(t)
	for _, args := range [][]string{{"list", path}, {"show", path, "1"}, {"show", path, "2"}} {
		for _, out := range []string{succeed(t, args...), succeed(t, append(args, "-json")...)} {
			assert.Equal(t, -1, strings.IndexFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == unicode.ReplacementChar }), out)
			assert.Equal(t, args[0] == "show", strings.Contains(out, "secret"))
		}
	}
	var text, binary details
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "-json", "show", path, "1")), &text))
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "-json", "show", path, "2")), &binary))
	assert.Equal(t, []string{hostile, "\xff\x9b"}, []string{text.Body, string(binary.BinaryBody)})
}

func TestMistakesAreExplained(t *testing.T) {
	path, missing := sample(t), filepath.Join(t.TempDir(), "missing.db")
	box, err := outbox.Open(path, nil)
	require.NoError(t, err)
	defer box.Close()
	for _, tc := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"stats", path}, 1, "is in use. Stop the program"},
		{[]string{"compact", path}, 1, "is in use. Stop the program"},
		{[]string{"list", missing}, 1, "missing.db"},
		{[]string{"stats", "main.go"}, 1, "not an outbox file"},
		{nil, 2, "give a command and a file"},
		{[]string{"delete", path}, 2, "Usage:"},
		{[]string{"delete", path, ""}, 2, "Usage:"},
		{[]string{"compact", "http://localhost"}, 2, "needs a file"},
		{[]string{"stats", "http://me:password@localhost"}, 2, "$OUTBOX_TOKEN"},
		{[]string{"delete", path, "1", "all"}, 2, `"all" is not an ID`},
		{[]string{"-yaml", "stats", path}, 2, "-yaml"},
	} {
		stdout, stderr, status := invoke(tc.args...)
		assert.Equal(t, tc.status, status, tc.args)
		assert.Contains(t, stderr, tc.want)
		assert.Empty(t, stdout)
	}
	assert.NoFileExists(t, missing)
	assert.Contains(t, succeed(t, "-h"), "Usage:")
}

func TestReadingChangesNoFile(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	old, err := os.ReadFile("../../outbox/testdata/v1.db")
	require.NoError(t, err)
	for name, content := range map[string][]byte{"empty": {}, "wiped": make([]byte, 20480), "version 1": old} {
		path := filepath.Join(t.TempDir(), "outbox.db")
		require.NoError(t, os.WriteFile(path, content, 0o400))
		for _, args := range [][]string{{"stats", path}, {"list", path, "both"}, {"show", path, "1"}} {
			_, stderr, status := invoke(args...)
			assert.Equal(t, name != "version 1", status == 1 && strings.Contains(stderr, "not an outbox"), "%s: %s", name, stderr)
		}
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, content, after, name)
	}
	copies, err := filepath.Glob(filepath.Join(os.TempDir(), "outbox-copy*"))
	require.NoError(t, err)
	assert.Empty(t, copies)
}

func TestAURLGivesWhatItsFileWould(t *testing.T) {
	path, served := sample(t), filepath.Join(t.TempDir(), "served.db")
	content, err := os.ReadFile(path)
	require.NoError(t, errors.Join(err, os.WriteFile(served, content, 0o600)))
	box, err := outbox.Open(served, nil)
	require.NoError(t, err)
	defer box.Close()
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin/", outbox.Handler(box, func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer SECRET" })))
	mux.Handle("/moved/", http.RedirectHandler("/admin/stats", http.StatusTemporaryRedirect))
	server := httptest.NewServer(mux)
	defer server.Close()

	t.Setenv("OUTBOX_TOKEN", "SECRET\n")
	for _, line := range []string{"list", "list dead -json", "show 1", "show 2 -json", "show 9", "retry 3 1", "delete 1", "requeue dead -json", "list dead", "stats"} {
		name, rest, _ := strings.Cut(line, " ")
		output := func(target string) string {
			stdout, stderr, status := invoke(append([]string{name, target}, strings.Fields(rest)...)...)
			return fmt.Sprint(stdout, stderr, status)
		}
		assert.Equal(t, output(path), output(server.URL+"/admin"), line)
	}

	_, stderr, _ := invoke("stats", server.URL+"/moved")
	assert.Contains(t, stderr, "307 Temporary Redirect")
	t.Setenv("OUTBOX_TOKEN", "WRONG")
	_, stderr, _ = invoke("delete", server.URL+"/admin", "2", "3")
	assert.Equal(t, "outbox: the request is not allowed (403); check $OUTBOX_TOKEN\n", stderr)
}

func TestOneLongURLDoesNotWidenAList(t *testing.T) {
	var out strings.Builder
	require.NoError(t, write(&out, summaries{{URL: strings.Repeat("é", 8000)}, {URL: "http://short"}}, false))
	assert.Less(t, out.Len(), 700)
}

func TestShowMasksCredentials(t *testing.T) {
	path := sample(t)
	for _, shown := range []string{succeed(t, "show", path, "1"), succeed(t, "show", path, "1", "-json")} {
		assert.NotContains(t, shown, "CRED")
		assert.Regexp(t, `(?s)X-Api-Key.{1,20}\[hidden\]`, shown)
		assert.Regexp(t, `(?s)Idempotency-Key.{1,20}[0-9a-f-]{36}`, shown)
	}
}

func TestAHandlerOnAPortOfItsOwnBehindAProxy(t *testing.T) {
	box, err := outbox.Open(sample(t), nil)
	require.NoError(t, err)
	defer box.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		outbox.Handler(box, func(*http.Request) bool { return true }).ServeHTTP(answer, r)
		w.Header().Set("Content-Type", "Application/JSON; charset=UTF-8")
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	defer server.Close()
	assert.Equal(t, "deleted  1\n", succeed(t, "delete", server.URL, "1"))
	_, stderr, _ := invoke("delete", server.URL, "1")
	assert.Contains(t, stderr, "no such message")
}
