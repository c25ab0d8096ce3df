package outbox

import (
	"net/http"
	"time"

	"github.com/retry/retry/internal/ranking"
	"github.com/retry/retry/internal/upstream"
)

const (
	// After so many misses in a row there is a gap between tries, which grows with each further miss.
	missesToSlow         = 3
	firstGap, longestGap = 100 * time.Millisecond, time.Minute

	// If tries have missed for this long, a good key may be among those that have had none. So a search
	// for it goes faster again, though ever less so: 300 keys in four minutes, and 1,200 in an hour.
	searchAfter, searchGapPerMiss = 2 * time.Minute, 5 * time.Millisecond
)

// A pace is the keys of an origin that are due, and how fast they may be tried. An origin has one for
// keys whose last try missed, and one for the rest, so that bad keys do not slow good ones.
type pace struct {
	inTurn, likely ranking.Ranking[keyQueue] // the same keys, in two orders

	misses    int       // in a row
	slowSince time.Time // when those came to missesToSlow
	throttled bool      // the last of them was

	gap         time.Duration // from the start of a try, or from a miss, to the next try
	last        time.Time     // the later of those two
	raisedAfter int64         // the gap already allows for the misses of jobs up to this number
}

func newPace() pace {
	return pace{
		inTurn: ranking.Ranking[keyQueue]{Before: dueFirst, Place: func(q *keyQueue) *int { return &q.turnPlace }},
		likely: ranking.Ranking[keyQueue]{Before: likelyFirst, Place: func(q *keyQueue) *int { return &q.likelyPlace }},
	}
}

func (p *pace) set(q *keyQueue, belongs bool) {
	p.inTurn.Set(q, belongs)
	p.likely.Set(q, belongs)
}

// next returns the key to try next, or nil, and when.
func (p *pace) next() (q *keyQueue, at time.Time) {
	switch q = p.inTurn.First(); {
	case q == nil:
		return nil, at
	case p.gap == 0:
		return q, q.due
	}
	return p.likely.First(), upstream.Later(q.due, p.last.Add(p.gap))
}

// missed takes the outcome of j. untried says that some key may have had no try since the last delivery.
func (p *pace) missed(j job, o outcome, untried bool, now time.Time) {
	p.misses++
	if p.misses == missesToSlow {
		p.slowSince = now
	}
	p.throttled = o.kind == throttled
	if p.misses < missesToSlow && p.gap == 0 {
		return
	}
	if j.number > p.raisedAfter {
		p.gap, p.raisedAfter = min(max(4*p.gap, firstGap), j.origin.delay(p.misses)), j.origin.jobs
	}
	p.gap, p.last = min(p.gap, longestGap), now
	if o.asked <= longestGap { // a longer wait is left to its own key
		p.gap = max(p.gap, o.asked)
	}
	// Being offline is about no key. And a search would kill the backlog if a gateway gives 403 to all.
	if untried && p.misses >= missesToSlow && now.Sub(p.slowSince) >= searchAfter && o.kind != offline && o.status != http.StatusForbidden {
		p.gap = min(p.gap, time.Duration(p.misses)*searchGapPerMiss)
	}
}

// delivered ends the gap. That of a rate limit it only halves, or a burst would follow each delivery.
func (p *pace) delivered() {
	p.misses, p.gap = 0, min(p.gap/2, time.Second)
	if !p.throttled || p.gap < minWait {
		p.gap = 0
	}
}
