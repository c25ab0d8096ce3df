package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/retry/retry/outbox" // a snippet imports it, so go.mod must list what it needs
)

const module = "github.com/retry/retry"

// A snippet may use these without importing them.
var known = []string{
	"bytes", "context", "net", "net/http", "testing", "testing/synctest", "time",
	module, module + "/backoff", module + "/hints", module + "/outbox", module + "/retrytest",
	"golang.org/x/oauth2", "golang.org/x/time/rate", "go.opentelemetry.io/otel/attribute", "go.opentelemetry.io/otel/trace",
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp",
}

// asFile completes a snippet that is declarations or statements.
func asFile(code string) string {
	if strings.HasPrefix(code, "package ") {
		return code
	}
	if !strings.HasPrefix(code, "func ") && !strings.HasPrefix(code, "type ") {
		code = "func _(client *http.Client, req *http.Request) {\n" + code + "}\n"
	}
	for _, name := range known {
		if regexp.MustCompile(`[^\w."]` + path.Base(name) + `\.[A-Z]`).MatchString(code) {
			code = fmt.Sprintf("import %q\n%s", name, code)
		}
	}
	return "package snippet\n" + code
}

func TestCodeInTheDocsCompiles(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	snippets := 0
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			file := filepath.Join(t.TempDir(), "snippet_test.go") // so that a test in the docs is run too
			require.NoError(t, os.WriteFile(file, []byte(asFile(block[1])), 0o600))
			out, err := exec.Command("go", "test", file).CombinedOutput()
			require.NoError(t, err, "%s:\n%s\n%s", page, block[1], out)
			snippets++
		}
	}
	require.Greater(t, snippets, 10)
}
