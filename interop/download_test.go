package interop

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// cuttingRelay passes connections on to target, and cuts the first ones after so many bytes of response.
func cuttingRelay(t *testing.T, target string, cuts ...int64) (url string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for i := 0; ; i++ {
			client, err := l.Accept()
			if err != nil {
				return
			}
			limit := int64(1 << 62)
			if i < len(cuts) {
				limit = cuts[i]
			}
			go relay(client, target, limit)
		}
	}()
	return "http://" + l.Addr().String()
}

func relay(client net.Conn, target string, limit int64) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.CopyN(client, server, limit)
}

// A witness is a base that notes how each response came.
type witness struct {
	http.Transport
	partial, compressed, refused atomic.Int32
}

func (w *witness) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.Transport.RoundTrip(req)
	switch {
	case err != nil:
	case resp.StatusCode == http.StatusPartialContent:
		w.partial.Add(1)
	case resp.StatusCode == http.StatusForbidden:
		w.refused.Add(1)
	case resp.Uncompressed:
		w.compressed.Add(1)
	}
	return resp, err
}

func hexNoise(n int) []byte { return hex.AppendEncode(nil, noise(n/2)) }

func listenWith(t *testing.T, h http.Handler) (address string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

const apacheConfig = `
ServerName localhost
Listen %s
PidFile apache.pid
ErrorLog /dev/null
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule deflate_module /usr/lib/apache2/modules/mod_deflate.so
DocumentRoot .
SetOutputFilter DEFLATE
`

func newApache(t *testing.T) (address, dir string) {
	address, dir = freeAddress(t), t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755)) // its workers give up root's rights
	require.NoError(t, os.WriteFile(filepath.Join(dir, "apache.conf"), fmt.Appendf(nil, apacheConfig, address), 0o600))
	startDaemon(t, address, "apache2", "-d", dir, "-f", "apache.conf", "-DFOREGROUND")
	return address, dir
}

func TestACutDownloadArrivesWholeFromRealServers(t *testing.T) {
	content, nginx := hexNoise(3_000_000), newNginx(t, "")
	apache, apacheDir := newApache(t)
	files := http.FileServer(http.Dir(nginx.dir))
	noRanges := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		files.ServeHTTP(w, r)
	})
	for name, tc := range map[string]struct {
		address, dir, path string
		ranges, compresses bool
	}{
		"http.FileServer":     {listenWith(t, files), nginx.dir, "/", true, false},
		"no ranges":           {listenWith(t, noRanges), nginx.dir, "/", false, false},
		"nginx":               {nginx.address, nginx.dir, "/", true, false},
		"nginx with gzip":     {nginx.address, nginx.dir, "/zipped/", false, true},
		"Apache with deflate": {apache, apacheDir, "/", false, true},
	} {
		for _, age := range []time.Duration{5 * time.Second, time.Hour} {
			t.Run(fmt.Sprint(name, ", ", age, " old"), func(t *testing.T) {
				path := filepath.Join(tc.dir, "file")
				require.NoError(t, os.WriteFile(path, content, 0o644))
				require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
				base, resumes := &witness{}, 0
				defer base.CloseIdleConnections()
				client := &http.Client{Transport: retry.New(base, fast, retry.WithObserver(func(e retry.Event) {
					if e.Decision == retry.Resuming {
						resumes++
					}
				}))}
				_, body, err := fetch(client, cuttingRelay(t, tc.address, 300_000, 100_000, 900_000)+tc.path+"file")
				require.NoError(t, err)
				assert.True(t, bytes.Equal(content, []byte(body)))
				assert.GreaterOrEqual(t, resumes, 2)
				assert.Equal(t, tc.ranges && age == time.Hour, base.partial.Load() > 0, "by ranges")
				assert.Equal(t, tc.compresses, base.compressed.Load() > 0, "compressed")
			})
		}
	}
}

func TestTwoFilesWithOneNginxETagAreNotJoined(t *testing.T) {
	server, second := newNginx(t, ""), time.Now()
	replace := func(content string) {
		next := filepath.Join(server.dir, "next")
		require.NoError(t, os.WriteFile(next, []byte(strings.Repeat(content, 1_000_000)), 0o600))
		require.NoError(t, os.Chtimes(next, time.Time{}, second))
		require.NoError(t, os.Rename(next, filepath.Join(server.dir, "file")))
	}
	replace("old")
	client := retry.NewClient(fast, retry.WithObserver(func(e retry.Event) {
		if e.Decision == retry.Resuming {
			replace("new")
		}
	}))
	_, body, err := fetch(client, cuttingRelay(t, server.address, 300_000)+"/file")
	require.ErrorContains(t, err, "the file has changed")
	assert.NotContains(t, body, "new")
}

// checkingSignedRange refuses a request whose signature came before with another Range. gofakes3
// checks no signature, and S3 would refuse such a request because its signature covers that header.
func checkingSignedRange(t *testing.T, h http.Handler) http.Handler {
	var signedRanges sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signature := r.Header.Get("Authorization")
		assert.Contains(t, signature, ";range;")
		if signed, _ := signedRanges.LoadOrStore(signature, r.Header.Get("Range")); signed != r.Header.Get("Range") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	})
}

func TestACutRangeOfAnS3ObjectArrivesWhole(t *testing.T) {
	content, store := hexNoise(3_000_000), s3mem.New()
	require.NoError(t, store.CreateBucket("bucket"))
	_, err := store.PutObject("bucket", "key", map[string]string{}, bytes.NewReader(content), int64(len(content)), nil)
	require.NoError(t, err)
	address, base := listenWith(t, checkingSignedRange(t, gofakes3.New(store).Server())), &witness{}
	defer base.CloseIdleConnections()

	// A client made from Options alone loads no configuration, and so asks no metadata service.
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	client := s3.New(s3.Options{
		Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
		BaseEndpoint: new(cuttingRelay(t, address, 300_000, 900_000)), UsePathStyle: true,
		Retryer: aws.NopRetryer{}, HTTPClient: &http.Client{Transport: retry.New(base, fast)},
	})
	object, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key"), Range: new("bytes=1000-1999999")})
	require.NoError(t, err)
	defer object.Body.Close()
	body, err := io.ReadAll(object.Body)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content[1000:2_000_000], body))
	assert.EqualValues(t, 1, base.refused.Load())
}
