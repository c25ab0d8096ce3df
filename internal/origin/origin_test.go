package origin

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text string) *url.URL {
	u, err := url.Parse(text)
	require.NoError(t, err)
	return u
}

func TestWhichURLsHaveOneOrigin(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"http://a.test/x", "HTTP://user@A.Test:80/y"}: true,
		{"https://a.test", "https://a.test:443"}:       true,
		{"http://a.test", "http://a.test:"}:            true,
		{"http://a.test", "https://a.test"}:            false,
		{"http://a.test:443", "https://a.test"}:        false,
		{"http://a.test", "http://a.test:8080"}:        false,
		{"http://a.test", "ws://a.test"}:               false,
	} {
		assert.Equal(t, same, KeyOf(mustParse(t, pair[0])) == KeyOf(mustParse(t, pair[1])), pair)
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{"HTTPS://A.test:8443/": "https://a.test:8443", "http://[::1]:": "http://[::1]"} {
		u, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, u.String())
	}
	for text, cause := range map[string]string{
		"a.test":                    "not like http://host",
		"http://me:secret@a.test":   "user name or a password",
		"http://a.test/?key=secret": "more than a scheme",
		"http://a.test:70000":       "port is out of range",
		"http://me:se/cret@a.test":  "not like http://host",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "cret")
	}
}

func TestASetHasWhatWasPutInIt(t *testing.T) {
	var s Set
	u := mustParse(t, "https://a.test")
	assert.False(t, s.Has(u, 0))
	s.Put(u, 0, true)
	assert.True(t, s.Has(u, 0))
	assert.False(t, s.Has(u, 1), "another quota key")
	assert.False(t, s.Has(mustParse(t, "http://a.test"), 0), "another scheme")
	s.Put(u, 0, false)
	assert.False(t, s.Has(u, 0))
}
