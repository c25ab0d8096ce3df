package idemkey

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestANewKeyIsARandomUUID(t *testing.T) {
	seen := map[string]bool{}
	for range 100 {
		key := New()
		assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, key)
		seen[key] = true
	}
	assert.Len(t, seen, 100)
}
