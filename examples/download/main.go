// Download shows a progress bar while a server keeps cutting the transfer.
// The code that reads the body knows nothing of the cuts.
package main

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func main() {
	content := make([]byte, 32<<20)
	rand.Read(content)
	server := httptest.NewServer(retrytest.Script(retrytest.Cut(3<<20, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`) // with a strong ETag, the rest comes as a range
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))))
	defer server.Close()

	sum, cuts, err := download(server.URL)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("\ncut %d times; the checksum matches: %v\n", cuts, sum == sha256.Sum256(content))
}

func download(url string) (sum [sha256.Size]byte, cuts int, err error) {
	client := retry.NewClient(retry.WithStallTimeout(10*time.Second), retry.WithObserver(func(e retry.Event) {
		if e.Decision == retry.Resuming {
			cuts++
		}
	}))
	resp, err := client.Get(url)
	if err != nil {
		return sum, cuts, err
	}
	defer resp.Body.Close()
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(hash, &bar{total: resp.ContentLength}), resp.Body)
	return [sha256.Size]byte(hash.Sum(nil)), cuts, err
}

type bar struct{ done, total int64 }

func (b *bar) Write(p []byte) (int, error) {
	const width = 40
	before := b.done * width / b.total
	b.done += int64(len(p))
	if filled := b.done * width / b.total; filled > before {
		fmt.Printf("\r[%-*s] %3d%%", width, strings.Repeat("#", int(filled)), 100*b.done/b.total)
	}
	return len(p), nil
}
