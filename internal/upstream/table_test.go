package upstream

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/internal/origin"
)

func TestAFullTableDropsWhatIsWorthLeast(t *testing.T) {
	values := table[float64]{capacity: 800, worth: func(v *float64) float64 { return *v }}
	precious := values.add(0, new(2.0))
	for key := range origin.Key(800) {
		values.add(key, new(1.0))
	}
	assert.Len(t, maps.Collect(values.all()), 800, "nothing is dropped while there is room")
	for key := range origin.Key(100_000) {
		values.add(key, new(1.0))
	}
	assert.Same(t, precious, values.get(0))
	assert.InDelta(t, 750, len(maps.Collect(values.all())), 50)

	values.remove(0, new(float64))
	assert.NotNil(t, values.get(0), "only the value itself is removed")
	values.remove(0, precious)
	assert.Nil(t, values.get(0))
}
