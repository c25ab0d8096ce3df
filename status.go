package retry

import "time"

// An OriginStatus is what a Transport is doing about one origin, at one moment.
type OriginStatus struct {
	Origin  string // as "https://api.example.com"
	Waiting int    // calls that the Transport holds back, for any reason

	// Rate is how many requests a second [WithPacing] allows, summed over the quota keys that it limits.
	// It is zero if it limits none.
	Rate float64

	// PausedUntil is the end of the longest Retry-After that still holds calls back. It is zero if none does.
	PausedUntil time.Time

	Down        bool    // it is ejected from its group, or its breaker is open
	CircuitOpen bool    // its breaker is open
	BudgetLeft  float64 // the share of the [Budget]'s tokens, from 0 to 1
}

// Status returns the state of each origin, sorted by name. The members of groups are always listed. Any other
// origin is left out while all is well there. Status changes nothing, and shows no quota key.
func (t *Transport) Status() []OriginStatus {
	if t.scheduler == nil {
		return nil
	}
	var all []OriginStatus
	for _, s := range t.scheduler.Status(time.Now()) {
		all = append(all, OriginStatus(s))
	}
	return all
}
