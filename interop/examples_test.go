package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Go refuses a copy that imports a package under internal.
func TestExamplesCompileWhenCopiedOut(t *testing.T) {
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../examples")))
	for _, args := range [][]string{
		{"mod", "init", "example.test/copy"},
		{"mod", "edit", "-replace", module + "=" + root},
		{"mod", "tidy"},
		{"vet", "./..."},
	} {
		out, err := exec.Command("go", append([]string{"-C", dir}, args...)...).CombinedOutput()
		require.NoError(t, err, "go %v:\n%s", args, out)
	}
}
