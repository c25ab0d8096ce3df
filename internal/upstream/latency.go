package upstream

import (
	"sync"
	"time"
)

// These numbers were chosen on recoveries drawn at random, and checked on other draws.
const (
	// An answer is slow if it takes longer than the quickest, by a quarter of the usual time and this margin.
	slowMargin = 20 * time.Millisecond

	// Routes differ and tails are long, so a few slow answers show nothing. A queue at the server makes all of them slow.
	slowInARow = 6

	// A server that stays slow is probably just slow. So it is taken to be behind for no longer than this.
	longestBehind = 20 * time.Second
)

// A latency follows how long an origin's good answers take. It is safe for concurrent use.
type latency struct {
	mu              sync.Mutex
	mean, deviation time.Duration // smoothed, as TCP does with a round trip: RFC 6298, section 2
	load            load
}

// answerTime returns the time within which nearly all answers come, or zero if none has been timed.
func (l *latency) answerTime() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mean + 4*l.deviation
}

// record takes in how long a good answer took.
func (l *latency) record(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mean == 0 {
		l.mean, l.deviation = took, took/4
	}
	l.deviation += ((took - l.mean).Abs() - l.deviation) / 4
	l.mean += (took - l.mean) / 8
}

// judgeLoad takes in a good answer that came while retries were waiting, and reports whether the server keeps up.
func (l *latency) judgeLoad(sent, now time.Time) (keepsUp bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.load.record(sent, now, l.mean)
}

// forgetLoad is for the start of new trouble, after which the server may have another speed.
func (l *latency) forgetLoad() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.load = load{}
}

// A load tells from a server's answers whether it is falling behind. Its answers grow slow long before it fails.
type load struct {
	quickest, leastMean time.Duration
	lastAnswer          time.Time
	lastQuick           time.Time     // when the latest request that got a quick answer was sent
	slow                int           // answers to requests that were sent after that one
	behind              time.Duration // in all
}

func (l *load) record(sent, now time.Time, mean time.Duration) (keepsUp bool) {
	took := now.Sub(sent)
	if l.lastAnswer.IsZero() {
		l.quickest, l.leastMean, l.lastAnswer = took, mean, now
	}
	l.quickest, l.leastMean = min(l.quickest, took), min(l.leastMean, mean)
	sinceLast := now.Sub(l.lastAnswer)
	l.lastAnswer = now

	if took <= l.quickest+l.leastMean/4+slowMargin {
		l.lastQuick, l.slow = Later(sent, l.lastQuick), 0
	}
	if !sent.After(l.lastQuick) { // a later request got through quickly, so this one met no queue
		return true
	}
	l.slow++
	if l.slow < slowInARow {
		return true
	}
	l.behind += sinceLast
	return l.behind > longestBehind
}
