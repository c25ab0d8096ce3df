package bench

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/backoff"
)

// This is the experiment of Marc Brooker's "Exponential Backoff And Jitter" (AWS Architecture Blog,
// 2015). Each client reads a row and writes it back, and starts over if its version has changed.

type strategy struct {
	name string
	cfg  backoff.Config

	// What Brooker's simulator gives for 100 clients. It has no slotted strategy.
	writes, ms float64
}

func jitter(s backoff.JitterStrategy, base time.Duration) backoff.Config {
	return backoff.Config{Base: base, MaxDelay: 2 * time.Second, Strategy: s}
}

var strategies = []strategy{
	{"no backoff", backoff.Config{Factor: 1}, 2423, 2026},
	{"exponential", jitter(backoff.JitterAdditive, 10*time.Millisecond), 1856, 63426},
	{"equal", jitter(backoff.JitterEqual, 10*time.Millisecond), 812, 6603},
	{"full", jitter(backoff.JitterFull, 10*time.Millisecond), 796, 4918},
	{"decorrelated", jitter(backoff.JitterDecorrelated, 5*time.Millisecond), 1003, 4563},
	{"slotted", jitter(backoff.JitterSlotted, 10*time.Millisecond), 0, 0},
}

// A client always has one message on its way to the server.
type client struct {
	arrives  float64 // in ms
	writing  bool
	version  int
	schedule *backoff.Schedule
}

// clients is a heap, with the next arrival on top. It only shrinks.
type clients []client

func (c clients) Len() int           { return len(c) }
func (c clients) Less(i, j int) bool { return c[i].arrives < c[j].arrives }
func (c clients) Swap(i, j int)      { c[i], c[j] = c[j], c[i] }
func (*clients) Push(any)            { panic("no client joins late") }
func (c *clients) Pop() any          { *c = (*c)[:len(*c)-1]; return nil }

// contend returns the mean number of writes, and the mean time until the last client is done.
func (s strategy) contend(n, trials int) (writes, ms float64) {
	network := rand.New(rand.NewPCG(1, 1))
	hop := func() float64 { return math.Abs(10 + 2*network.NormFloat64()) }
	for range trials {
		waiting, version, end := make(clients, n), 0, 0.0
		for i := range waiting {
			waiting[i] = client{arrives: hop(), schedule: backoff.New(s.cfg)}
		}
		for heap.Init(&waiting); len(waiting) > 0; {
			c := &waiting[0]
			switch {
			case !c.writing:
				c.version = version
			case c.version != version:
				writes++
				c.arrives += c.schedule.Next().Seconds() * 1000
			default:
				writes, version, end = writes+1, version+1, max(end, c.arrives+hop())
				heap.Pop(&waiting)
				continue
			}
			c.writing, c.arrives = !c.writing, c.arrives+hop()+hop()
			heap.Fix(&waiting, 0)
		}
		ms += end
	}
	return writes / float64(trials), ms / float64(trials)
}

func TestContentionAgreesWithBrooker(t *testing.T) {
	for _, s := range strategies {
		if s.writes > 0 {
			writes, ms := s.contend(100, 500)
			assert.InEpsilon(t, s.writes, writes, 0.05, s.name)
			assert.InEpsilon(t, s.ms, ms, 0.10, s.name)
		}
	}
}
