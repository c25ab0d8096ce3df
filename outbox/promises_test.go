package outbox_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry/outbox"
)

var receivers = flag.Int("receivers", 40, "how many receivers each test of the promises draws")

// A receiver is one host with many customers. It may limit its rate, has customers whose URL is bad, and
// has one spell in which it takes nothing.
type receiver struct {
	good, bad, each int // customers, and the messages of each
	limit           rate.Limit
	retryAfter      []string
	badAnswer       answer
	spell           answer
	from, until     time.Duration
	restartEvery    time.Duration
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawReceiver(seed uint64) receiver {
	random := rand.New(rand.NewPCG(seed, 22))
	r := receiver{
		good: oneOf(random, 1, 5, 30), bad: oneOf(random, 0, 1, 5, 60), each: oneOf(random, 1, 3, 8),
		limit: oneOf(random, rate.Inf, rate.Inf, 0.5, 10), retryAfter: oneOf(random, nil, []string{"Retry-After", "2"}),
		badAnswer:    oneOf(random, answer{code: 404}, answer{code: 500}, answer{code: 401}, answer{code: -1}, toPortal, toItself, forADay),
		spell:        oneOf(random, answer{}, answer{code: 401}, answer{code: 429}, answer{code: 503}, toPortal),
		from:         oneOf(random, 0, 200*time.Millisecond, 5*time.Second),
		restartEvery: oneOf(random, 20*time.Minute, 48*time.Hour),
	}
	r.until = r.from + oneOf(random, 0, 30*time.Second, 10*time.Minute, 3*time.Hour)
	return r
}

// play returns what the receiver saw, and the dead letters, once nothing is pending.
func (r receiver) play(t *testing.T) ([]arrival, []outbox.Message) {
	start, limiter := time.Now(), rate.NewLimiter(r.limit, 3)
	server := newSite(func(path, _ string) answer {
		switch at := time.Since(start); {
		case r.from <= at && at < r.until:
			return r.spell
		case path[1] == 'b':
			return r.badAnswer
		case !limiter.Allow():
			return answer{429, r.retryAfter}
		}
		return answer{code: 200}
	})
	server.takes = 50 * time.Millisecond
	path := newPath(t)
	box := unsynced(t, path, server, byCustomer)
	customers := append(numbered("good", r.good), numbered("bad", r.bad)...)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(customers), func(i, j int) { customers[i], customers[j] = customers[j], customers[i] })
	for n := range r.each {
		for _, customer := range customers {
			enqueue(t, box, someURL+customer, strconv.Itoa(n))
		}
	}
	box = drainWithRestarts(t, box, r.restartEvery, path, server, byCustomer)
	return server.seen(func(arrival) bool { return true }), all(t, box.Dead())
}

// drainWithRestarts opens the file again at each interval, and returns the outbox once nothing is pending.
func drainWithRestarts(t *testing.T, box *outbox.Outbox, every time.Duration, path string, server *site, opts ...outbox.Option) *outbox.Outbox {
	for {
		ctx, cancel := context.WithTimeout(t.Context(), every)
		err := box.Drain(ctx)
		cancel()
		if err == nil {
			return box
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, box.Close())
		box = unsynced(t, path, server, opts...)
	}
}

// cameBackInAPass reports whether the receiver came back between two tries that followed each other at once.
// No sender can tell that from a first message that is bad.
func cameBackInAPass(arrivals []arrival, back time.Duration) bool {
	first := slices.IndexFunc(arrivals, func(a arrival) bool { return a.at >= back })
	return first > 0 && arrivals[first].at-arrivals[first-1].at <= 50*time.Millisecond
}

func TestPromisesHoldForDrawnReceivers(t *testing.T) {
	skipIfShort(t)
	for seed := range uint64(*receivers) {
		r := drawReceiver(seed)
		bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			t.Logf("%+v", r)
			arrivals, dead := r.play(t)
			assert.Len(t, dead, r.bad*r.each, "all bad messages die, and no others")

			var lastGood time.Duration
			order, duringSpell := map[string][]string{}, 0
			for _, a := range arrivals {
				if a.code == 200 {
					lastGood, order[a.path] = a.at, append(order[a.path], a.body)
				}
				if r.from <= a.at && a.at < r.until {
					duringSpell++
				}
			}
			for path, bodies := range order {
				assert.True(t, slices.IsSorted(bodies) || cameBackInAPass(arrivals, r.until), "%s got %v", path, bodies)
			}
			needed := time.Duration(float64(r.good*r.each) / float64(r.limit) * float64(time.Second))
			if r.until > r.from || r.limit != rate.Inf { // a good key that has missed too can only be found by trying each
				needed += time.Duration(r.bad) * time.Minute / 2
			}
			assert.Less(t, lastGood, r.until+3*needed+20*time.Minute, "bad keys hold good ones for minutes at most")

			spell := r.until - r.from
			eachStart := (1 + int(spell/r.restartEvery)) * (30 + r.good + r.bad)
			assert.LessOrEqual(t, duringSpell, eachStart+5*int(spell.Minutes())/2, "a receiver that takes nothing gets few requests")
		})
	}
}

// Good keys miss often while they race for a rate limit, and more often than bad keys that wait a minute.
func TestLosingRacesForARateLimitPutsNoKeyBehindBadOnes(t *testing.T) {
	r := receiver{good: 30, bad: 60, each: 3, limit: 0.5, retryAfter: []string{"Retry-After", "2"}, badAnswer: toItself, restartEvery: 48 * time.Hour}
	for run := range 5 { // the order of tries differs from run to run
		bubble(t, fmt.Sprint(run), func(t *testing.T) {
			arrivals, _ := r.play(t)
			accepted := slices.DeleteFunc(arrivals, func(a arrival) bool { return a.code != 200 })
			require.Len(t, accepted, r.good*r.each)
			assert.Less(t, accepted[len(accepted)-1].at, time.Hour)
		})
	}
}

// A downtime is a backlog, and a receiver that is down when that is enqueued.
type downtime struct {
	keys, messages int
	answers        []int // it gives these at random; 0 refuses the connection
	ttl, lasts     time.Duration
	takes          time.Duration
	restartEvery   time.Duration
}

func drawDowntime(random *rand.Rand) downtime {
	d := downtime{
		keys: oneOf(random, 1, 1, 3, 20), messages: oneOf(random, 1, 5, 40, 300), ttl: oneOf(random, time.Hour, 24*time.Hour),
		takes: oneOf(random, 0, 50*time.Millisecond), restartEvery: oneOf(random, 50*time.Minute, 48*time.Hour),
	}
	for range 1 + random.IntN(5) {
		d.answers = append(d.answers, oneOf(random, 0, 502, 503, 504))
	}
	// It is back in time: for the minute between two tries, and then to take the backlog.
	latest := d.ttl - 70*time.Second - 2*time.Duration(d.messages)*d.takes
	d.lasts = oneOf(random, latest, time.Duration(random.Int64N(int64(latest))))
	return d
}

func TestAReceiverThatIsBackInTimeGetsEveryMessageInOrder(t *testing.T) {
	skipIfShort(t)
	for seed := range uint64(*receivers) {
		random := rand.New(rand.NewPCG(seed, 33))
		d := drawDowntime(random)
		bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			t.Logf("%+v", d)
			back := time.Now().Add(d.lasts)
			server := newSite(func(_, _ string) answer {
				if time.Now().Before(back) {
					return answer{code: oneOf(random, d.answers...)}
				}
				return answer{code: 200}
			})
			server.takes = d.takes
			path, opts := newPath(t), []outbox.Option{byCustomer, outbox.WithTTL(d.ttl)}
			box := unsynced(t, path, server, opts...)
			for i := range d.messages {
				enqueue(t, box, someURL+strconv.Itoa(i%d.keys), fmt.Sprintf("%03d", i))
			}
			require.Empty(t, all(t, drainWithRestarts(t, box, d.restartEvery, path, server, opts...).Dead()))

			arrivals, order := server.seen(func(arrival) bool { return true }), map[string][]string{}
			for _, a := range server.seen(func(a arrival) bool { return a.code == 200 }) {
				order[a.path] = append(order[a.path], a.body)
			}
			assert.Len(t, server.accepted(), d.messages)
			for key, bodies := range order {
				assert.True(t, slices.IsSorted(bodies) || d.takes > 0 && cameBackInAPass(arrivals, d.lasts), "%s got %v", key, bodies)
			}
		})
	}
}
