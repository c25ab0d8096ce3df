package health

import (
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	failuresToSuspect = 2 // in a row

	// A new connection can cost a TLS handshake, so a server that fails at random must not get one for every few calls.
	replacementsPerSecond, replacementsAtOnce = 1, 2
)

// A Connection decides when the connection to an endpoint should be replaced. It may lead to one bad server of
// several behind a name, and nothing else would make net/http leave it. The zero value is ready, and safe for concurrent use.
type Connection struct {
	failures atomic.Int32 // in a row, that left their connection open

	once         sync.Once
	replacements *rate.Limiter
}

// Record takes in the class of an attempt. It takes no lock.
func (c *Connection) Record(class Class) {
	switch {
	case class == Failed || class == TimedOut:
		c.failures.Add(1)
	case (class.Succeeded() || class == Throttled) && c.failures.Load() != 0:
		c.failures.Store(0)
	}
}

// IsSuspect reports whether the last attempts failed on a connection that would be used again.
func (c *Connection) IsSuspect() bool { return c.failures.Load() >= failuresToSuspect }

// TakeReplacement reports whether the next attempt should close its connection, and counts that if so.
func (c *Connection) TakeReplacement() bool {
	if !c.IsSuspect() {
		return false
	}
	c.once.Do(func() { c.replacements = rate.NewLimiter(replacementsPerSecond, replacementsAtOnce) })
	return c.replacements.Allow()
}
