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

	// Snippets import these, so go.mod must list what they need.
	_ "github.com/hashicorp/go-retryablehttp"

	_ "github.com/retry/retry/otelretry"
	_ "github.com/retry/retry/outbox"
)

const module = "github.com/retry/retry"

// A snippet may use these without importing them.
var known = []string{
	"bytes", "context", "log", "log/slog", "errors", "net", "net/http", "testing", "testing/synctest", "time", "sync/atomic",
	module + "/balance", module + "/bearer", module + "/otelretry", "golang.org/x/oauth2/clientcredentials",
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
			requireCompiles(t, page, block[1])
			snippets++
		}
	}
	require.Greater(t, snippets, 10)
}

func TestEachRecipeInTheREADMEIsRun(t *testing.T) {
	text, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	tests, err := os.ReadFile("recipes_test.go")
	require.NoError(t, err)
	recipes := regexp.MustCompile("(?m)^\\|.*\\| `((?:retry|outbox)\\..*)` \\|").FindAllStringSubmatch(string(text), -1)
	require.Len(t, recipes, 10)
	for _, recipe := range recipes {
		require.Contains(t, string(tests), recipe[1])
	}
}

func requireCompiles(t *testing.T, page, code string) {
	file := filepath.Join(t.TempDir(), "snippet_test.go") // so that a test in the docs is run too
	require.NoError(t, os.WriteFile(file, []byte(asFile(code)), 0o600))
	out, err := exec.Command("go", "test", file).CombinedOutput()
	require.NoError(t, err, "%s:\n%s\n%s", page, code, out)
}
