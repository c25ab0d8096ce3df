package upstream

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/internal/origin"
)

func TestAFullTableDropsWhatIsWorthLeast(t *testing.T) {
	var values table[float64]
	add := func(key origin.Key, worth float64) *float64 {
		return values.add(key, func() *float64 { return &worth }, func(v *float64) float64 { return *v })
	}
	precious := add(0, 2)
	for key := range origin.Key(100_000) {
		add(key, 1)
	}
	assert.Same(t, precious, values.get(0))
	assert.Len(t, slices.Collect(values.all()), sets*ways)

	values.remove(0, new(float64))
	assert.NotNil(t, values.get(0), "only the value itself is removed")
	values.remove(0, precious)
	assert.Nil(t, values.get(0))
}
