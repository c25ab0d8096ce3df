// Package pause holds back calls to an origin until a given time, and then lets them go one by one.
package pause

import (
	"math"
	"net/url"
	"sync"
	"time"

	"github.com/retry/retry/internal/origin"
)

// maxSpread is the longest that the release of the waiting calls takes.
const maxSpread = time.Second

// Pauses is safe for concurrent use. The zero value holds nothing back.
type Pauses struct {
	mu    sync.Mutex // guards every pause
	table origin.Table[pause]
}

type pause struct {
	end     time.Time
	spread  time.Duration
	tickets float64
}

// Start pauses u's origin for d from now, but for no more than limit. It never shortens a pause.
func (p *Pauses) Start(u *url.URL, now time.Time, d, limit time.Duration) {
	length := min(d, limit)
	if length <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.table.Add(u, func(s *pause) float64 { return s.end.Sub(now).Seconds() }).Value
	if !s.end.After(now) {
		s.tickets = 0
	}
	if end := now.Add(length); end.After(s.end) {
		s.end, s.spread = end, min(length, maxSpread)
		// The server asked for more than the limit, so the calls will go too early whatever we do.
		// Spread them before the end instead of after it, so that none is held past the limit.
		if d > limit {
			s.spread = -s.spread / 2
		}
	}
}

// Ticket returns when the pause of u's origin ends, and how far from that end this caller's turn
// is. The end is zero if there is no pause. Once one caller has seen a pause end, it takes no lock.
func (p *Pauses) Ticket(u *url.URL) (end time.Time, offset time.Duration) {
	e := p.table.Get(u)
	if e == nil {
		return time.Time{}, 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &e.Value
	if !s.end.After(time.Now()) {
		p.table.Delete(e)
		return time.Time{}, 0
	}
	// Multiples of the golden ratio fill the spread evenly, however many callers there will be.
	_, place := math.Modf(s.tickets * math.Phi)
	s.tickets++
	return s.end, time.Duration(place * float64(s.spread))
}
