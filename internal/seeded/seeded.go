// Package seeded makes the property tests that import it repeatable.
// Pass -rapid.seed to go test to explore other cases.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // declares the flag
)

func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
