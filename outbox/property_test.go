package outbox_test

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retry/retry/outbox"
)

// A plan is the life of an outbox. Each message gets its script of answers and then repeats the last,
// except during an outage, when all get the same.
type plan struct {
	keys    []string
	scripts [][]answer
	phases  []phase
}

type phase struct {
	enqueue int // how many more messages
	length  time.Duration
	outage  *answer
	restart bool
}

func drawPlan(t *rapid.T) (p plan) {
	ok := answer{code: 200}
	lasting := []answer{{code: 503}, {code: -1}, {code: 422}, {code: 401}, toPortal, toItself, forADay, {429, []string{"Retry-After", "20"}}}
	for range rapid.IntRange(1, 4).Draw(t, "phases") {
		ph := phase{
			enqueue: rapid.IntRange(0, 12).Draw(t, "messages"), restart: rapid.Bool().Draw(t, "restart"),
			length: rapid.SampledFrom([]time.Duration{time.Second, 5 * time.Minute, 2 * time.Hour}).Draw(t, "length"),
			outage: rapid.Ptr(rapid.SampledFrom([]answer{{}, {code: 503}, {code: 401}, {code: 403}, toPortal}), true).Draw(t, "outage"),
		}
		for range ph.enqueue {
			script := rapid.SliceOfN(rapid.SampledFrom(lasting), 0, 2).Draw(t, "answers")
			if len(script) == 0 || rapid.IntRange(0, 3).Draw(t, "accepted") > 0 {
				script = append(script, ok)
			}
			p.keys, p.scripts = append(p.keys, rapid.SampledFrom([]string{"a", "a", "b", "c", "none"}).Draw(t, "key")), append(p.scripts, script)
		}
		p.phases = append(p.phases, ph)
	}
	return p
}

func (p plan) play(t *testing.T) (arrivals []arrival, dead map[int]outbox.Message) {
	var outage *answer
	scripts := slices.Clone(p.scripts)
	server := newSite(func(_, body string) answer {
		if outage != nil {
			return *outage
		}
		i, _ := strconv.Atoi(body)
		next := scripts[i][0]
		scripts[i] = scripts[i][min(1, len(scripts[i])-1):]
		return next
	})
	server.takes = 50 * time.Millisecond
	ordering := outbox.WithOrdering(func(req *http.Request) string { return strings.TrimSuffix(req.URL.Path[1:], "none") })
	path, n := newPath(t), 0
	box := unsynced(t, path, server, ordering)
	for _, ph := range p.phases {
		for range ph.enqueue {
			enqueue(t, box, someURL+p.keys[n], strconv.Itoa(n))
			n++
		}
		outage = ph.outage
		ctx, cancel := context.WithTimeout(t.Context(), ph.length)
		require.ErrorIs(t, box.Run(ctx), context.DeadlineExceeded)
		if cancel(); ph.restart {
			require.NoError(t, box.Close())
			box = unsynced(t, path, server, ordering)
		}
	}
	outage = nil
	require.NoError(t, box.Drain(t.Context()))
	require.Empty(t, all(t, box.Pending()))
	dead = map[int]outbox.Message{}
	for _, m := range all(t, box.Dead()) {
		dead[int(m.ID)-1] = m
	}
	return server.seen(func(arrival) bool { return true }), dead
}

func TestAnyMixOfAnswersOutagesRestartsAndKeys(t *testing.T) {
	skipIfShort(t)
	rapid.Check(t, func(rt *rapid.T) {
		p := drawPlan(rt)
		var arrivals []arrival
		var dead map[int]outbox.Message
		synctest.Test(t, func(t *testing.T) { arrivals, dead = p.play(t) })

		last, tries := map[int]arrival{}, map[int]int{}
		for _, a := range arrivals {
			i, _ := strconv.Atoi(a.body)
			for earlier := range i {
				if p.keys[earlier] != p.keys[i] || p.keys[i] == "none" {
					continue
				}
				_, dies := dead[earlier]
				before, tried := last[earlier]
				comesAgain := slices.ContainsFunc(arrivals, func(b arrival) bool { return b.body == before.body && b.at > a.at })
				wasRefused := before.code == 401 || before.code/100 == 3 || before.code == 503 || before.code < 0 && tries[earlier] > 11
				justRefused := wasRefused && a.at-before.at < 30*time.Second // those in between may take until their timeout
				require.True(rt, tried && (!comesAgain || justRefused) || !tried && dies, "message %d passed %d", i, earlier)
			}
			last[i], tries[i] = a, tries[i]+1
		}
		for i := range p.keys {
			m, dies := dead[i]
			a, tried := last[i]
			require.NotEqual(rt, dies, a.code == 200, "message %d is either delivered or a dead letter: %v", i, m.Reason)
			require.True(rt, tried, "message %d was never tried: %v", i, m.Reason)
		}
	})
}
