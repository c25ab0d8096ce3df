package outbox_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/retry/retry/outbox"
)

var flips = flag.Int("flips", 150, "how many single bits TestAFlippedBit changes, in each file")

// assorted returns a closed outbox that has branch pages, large messages, dead letters and a hold.
func assorted(t *testing.T) (content []byte) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		box := open(t, path, newSite(func(_, body string) answer {
			return map[string]answer{"dead": {code: 422}, "gone": {code: 200}, "held": {429, []string{"Retry-After", "60"}}}[body[:4]]
		}), byCustomer)
		enqueue(t, box, someURL, "dead0", "gone", "dead1"+strings.Repeat(".", 5000), "held")
		runFor(t, box, time.Second)
		for i := range 80 {
			enqueue(t, box, fmt.Sprintf("http://host%d.test/%d", i%3, i%5), fmt.Sprint("body", i, strings.Repeat(".", i%40/39*3000)))
		}
		require.NoError(t, box.Close())
		content = contents(t, path)
	})
	return content
}

// aftermath is what can be had from a file.
type aftermath struct {
	err        error
	bodies     []string // delivered or dead, and intact
	unreadable int
}

func salvage(t *testing.T, content []byte) (got aftermath) {
	path := filepath.Join(t.TempDir(), "outbox.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	defer os.Remove(path) //nolint:errcheck // only to save space
	synctest.Test(t, func(t *testing.T) {
		server := answering(answer{})
		box, err := outbox.Open(path, &http.Client{Transport: server})
		if got.err = err; err != nil {
			_, err = outbox.Open(path, nil)
			require.NotErrorIs(t, err, outbox.ErrInUse, "a lock was left")
			return
		}
		defer box.Close()
		outbox.DB(box).NoSync = true
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		require.NoError(t, box.Drain(ctx))
		require.Empty(t, all(t, box.Pending()), "stranded")
		got.bodies = server.accepted()
		dead := all(t, box.Dead())
		for _, m := range dead {
			if m.URL == "" {
				got.unreadable++
			} else {
				got.bodies = append(got.bodies, string(m.Body))
			}
		}
		stats, err := box.Stats()
		require.NoError(t, err)
		require.Equal(t, len(dead), stats.Dead)
	})
	slices.Sort(got.bodies)
	return got
}

func TestAFlippedBitLosesNothingSilently(t *testing.T) {
	for name, whole := range map[string][]byte{"current": assorted(t), "version 1": contents(t, filepath.Join("testdata", "v1.db"))} {
		t.Run(name, func(t *testing.T) {
			want, random, page := salvage(t, whole), rand.New(rand.NewPCG(1, 1)), os.Getpagesize()
			require.NoError(t, want.err)
			used, refused := len(bytes.TrimRight(whole, "\x00")), 0
			for i := range *flips {
				// Most of a file is bodies and free space, so two in three go to the start of a page, where its structure is.
				at := random.IntN(used)
				if i%3 > 0 {
					at = at/page*page + random.IntN([...]int{80, 400}[i%3-1])
				}
				damaged, bit := bytes.Clone(whole), random.IntN(8)
				damaged[at] ^= 1 << bit

				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				got := salvage(t, damaged)
				runtime.ReadMemStats(&after)
				where := fmt.Sprintf("bit %d of byte %d", bit, at)
				require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20), where)
				if got.err != nil {
					refused++
					continue
				}
				require.Subset(t, want.bodies, got.bodies, where)
				require.Len(t, slices.Compact(slices.Clone(got.bodies)), len(got.bodies), where)
				require.GreaterOrEqual(t, len(got.bodies)+got.unreadable, len(want.bodies), where)
			}
			t.Logf("%d of %d files were refused as damaged", refused, *flips)
			assert.Positive(t, refused)
			assert.Less(t, refused, *flips/2)
		})
	}
}

func TestADamagedMetaPageCostsAClosedFileNothing(t *testing.T) {
	whole := contents(t, filled(t, "a", "b"))
	for page := range 2 {
		damaged := bytes.Clone(whole)
		damaged[page*os.Getpagesize()+40] ^= 1
		assert.Len(t, all(t, open(t, written(t, damaged), nil).Pending()), 2)
	}
}

func TestAVersion1FileThatLostItsLastChangeSaysSo(t *testing.T) {
	var errs []error
	for page := range 2 {
		damaged := contents(t, filepath.Join("testdata", "v1.db"))
		damaged[page*4096+40] ^= 1
		path := written(t, damaged)
		box, err := outbox.Open(path, nil)
		if errs = append(errs, err); err == nil {
			require.NoError(t, box.Close())
		}
		require.NoError(t, outbox.Compact(path))
		assert.NotEmpty(t, all(t, open(t, path, nil).Pending()))
	}
	assert.Contains(t, errs, nil, "the older page does not matter")
	require.ErrorContains(t, errors.Join(errs...), "its last change may be lost")
}

func TestWhatAFailedFirstOpenLeavesIsNoObstacle(t *testing.T) {
	path := newPath(t)
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	blank, page := contents(t, path), os.Getpagesize()
	for _, left := range [][]byte{
		blank[:30], blank[:page], blank[:2*page], blank[:3*page+9], make([]byte, 4*page),
		slices.Concat(make([]byte, page), blank[page:]), slices.Concat(blank[:2*page], make([]byte, 2*page)),
	} {
		enqueue(t, open(t, written(t, left), nil), someURL, "a")
	}
}

func TestALargeMessageIsNotRewrittenWithItsNeighbours(t *testing.T) {
	large := strings.Repeat("x", 8_000_000)
	fromVersion1 := version1File(t, []string{"bad" + large})
	for _, path := range []string{filled(t, "bad"+large), fromVersion1} {
		box := open(t, path, answering(answer{code: 422}), outbox.WithTTL(0))
		require.NoError(t, box.Drain(t.Context()))
		written := func() int64 { stats := outbox.DB(box).Stats(); return stats.TxStats.GetPageAlloc() }
		before := written()
		enqueue(t, box, someURL, strings.Repeat("x", 100))
		assert.LessOrEqual(t, written()-before, int64(6*os.Getpagesize()))
		assert.Len(t, all(t, box.Dead())[0].Body, len(large)+3)
	}
}

func TestCompact(t *testing.T) {
	path := filled(t, "secret"+strings.Repeat("x", 1<<20), "b", "c")
	box := open(t, path, nil)
	require.ErrorIs(t, outbox.Compact(path), outbox.ErrInUse)
	require.NoError(t, errors.Join(box.Delete(1), box.Delete(3)))
	want := all(t, box.Pending())
	require.NoError(t, box.Close())

	require.NoError(t, os.WriteFile(path+".compacting", []byte("left by a crash"), 0o600))
	require.NoError(t, outbox.Compact(path))
	assert.Less(t, len(contents(t, path)), 100_000)
	assert.NotContains(t, string(contents(t, path)), "secret")
	assert.NoFileExists(t, path+".compacting")
	box = open(t, path, nil)
	assert.Equal(t, want, all(t, box.Pending()))
	assert.EqualValues(t, 4, enqueue(t, box, someURL, "d"))

	missing := newPath(t)
	require.ErrorIs(t, outbox.Compact(missing), os.ErrNotExist)
	assert.NoFileExists(t, missing)
}
