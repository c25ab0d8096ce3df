package outbox_test

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/retry/retry/outbox"
)

// version1File writes pending messages to someURL as format version 1 did. Message n has had n attempts.
func version1File(t *testing.T, bodies []string) string {
	ints := func(b []byte, numbers ...int64) []byte {
		for _, n := range numbers {
			b = binary.AppendVarint(b, n)
		}
		return b
	}
	text := func(b []byte, s string) []byte { return append(ints(b, int64(len(s))), s...) }
	seal := func(b []byte) []byte {
		return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	}
	origin := sha256.Sum256([]byte("http://example.test:80"))
	return edited(t, newPath(t), func(tx *bbolt.Tx) (err error) {
		for _, name := range []string{"outbox", "requests", "queue", "dead", "holds"} {
			_, createErr := tx.CreateBucket([]byte(name))
			err = errors.Join(err, createErr)
		}
		requests := tx.Bucket([]byte("requests"))
		for _, body := range bodies {
			id, _ := requests.NextSequence()
			head := text(text(text(nil, "POST"), someURL), "")
			head = text(ints(text(ints(head, 1), "Idempotency-Key"), 1), fmt.Sprint("key", id))
			err = errors.Join(err, requests.Put(binary.BigEndian.AppendUint64(nil, id), seal(append(head, body...))),
				tx.Bucket([]byte("queue")).Put(binary.BigEndian.AppendUint64(origin[:16:16], id), seal(ints(nil, time.Now().UnixNano(), int64(id), 0, 0, 0))))
		}
		return errors.Join(err, tx.Bucket([]byte("outbox")).Put([]byte("version"), []byte("1")))
	})
}

const childRewrites = "OUTBOX_TEST_REWRITE"

// rewrite migrates a file and then compacts it, until it is killed.
func rewrite(path string) {
	fmt.Println("started")
	box, err := outbox.Open(path, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("migrated")
	for err = box.Close(); err == nil; {
		err = outbox.Compact(path)
	}
	log.Fatal(err)
}

func TestNothingIsLostToSIGKILLDuringAMigrationOrCompact(t *testing.T) {
	bodies := numbered("", 1500)
	for i := 0; i < len(bodies); i += 100 {
		bodies[i] += strings.Repeat("x", 20_000)
	}
	old, random := contents(t, version1File(t, bodies)), rand.New(rand.NewPCG(1, 1))
	var migration time.Duration
	for round := range 16 {
		path := written(t, old)
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), childRewrites+"="+path)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(stdout)
		lines.Scan()
		if began := time.Now(); round == 0 { // to learn over what time the kills should be spread
			lines.Scan()
			migration = time.Since(began)
		}
		time.Sleep(time.Duration(random.Float64() * 2 * float64(migration)))
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
		require.Empty(t, stderr.String())

		pending := all(t, open(t, path, nil).Pending())
		require.Len(t, pending, len(bodies))
		for i, m := range pending {
			require.Equal(t, fmt.Sprintf("%s %d key%d", bodies[i], i+1, i+1), fmt.Sprintf("%s %d %s", m.Body, m.Attempts, m.Header.Get("Idempotency-Key")))
		}
	}
}

func TestAStoredRetryAfterHoldsForAnHourAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		origin, hold := sha256.Sum256([]byte("http://example.test:80")), []byte(nil)
		for _, n := range []int64{time.Now().UnixNano(), int64(500_000 * time.Hour), 0, 0} {
			hold = binary.AppendVarint(hold, n)
		}
		path := edited(t, version1File(t, []string{"a", "b"}), func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("holds")).Put(origin[:16], binary.BigEndian.AppendUint32(hold, crc32.Checksum(hold, crc32.MakeTable(crc32.Castagnoli))))
		})
		server := answering(answer{})
		server.takes = time.Second
		require.NoError(t, open(t, path, server, inAnyOrder).Drain(t.Context()))
		require.Equal(t, []arrival{{"/", "a", time.Hour, 200}, {"/", "b", time.Hour + time.Second, 200}}, server.seen(func(arrival) bool { return true }))
	})
}
