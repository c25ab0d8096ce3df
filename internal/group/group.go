// Package group chooses among origins that can each serve the same requests.
//
// A Directory has the groups. Each Member keeps its own health (member.go), and each call has a Route,
// which remembers the members that the call has tried (route.go).
package group

import (
	"fmt"
	"net/url"
	"sync"

	"github.com/retry/retry/internal/origin"
)

// A group's mutex guards its turn, and the health of its members.
type group struct {
	members []*Member
	ordered bool // earlier members are preferred; otherwise they are equals

	mu   sync.Mutex
	turn int // where the search for a member starts, so that equals take turns
}

// A Directory finds the member at an origin. The zero value is empty. It is safe for concurrent use
// once the last Add has returned.
type Directory struct{ members map[origin.Key]*Member }

// Empty reports whether there are no groups.
func (d *Directory) Empty() bool { return len(d.members) == 0 }

// Find returns the member at u's origin, or nil.
func (d *Directory) Find(u *url.URL) *Member {
	if d.Empty() || u == nil {
		return nil
	}
	return d.members[origin.KeyOf(u)]
}

// Add makes a group of origins.
func (d *Directory) Add(origins []string, ordered bool) error {
	if d.members == nil {
		d.members = map[origin.Key]*Member{}
	}
	g := &group{ordered: ordered}
	for _, text := range origins {
		u, err := origin.Parse(text)
		if err != nil {
			return err
		}
		switch known := d.Find(u); {
		case known != nil && known.group != g:
			return fmt.Errorf("origin %q is in two groups", origin.Redact(text))
		case len(g.members) > 0 && u.Scheme != g.members[0].URL.Scheme:
			return fmt.Errorf("origin %q would mix http and https in one group, whose members all get the same credentials", origin.Redact(text))
		case known == nil:
			m := &Member{URL: u, group: g}
			g.members, d.members[origin.KeyOf(u)] = append(g.members, m), m
		}
	}
	return nil
}
