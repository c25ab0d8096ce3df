package resume

import (
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichBytesAResponseHolds(t *testing.T) {
	for name, tc := range map[string]struct {
		status       int
		length       int64
		contentRange string
		want         span
	}{
		"a whole body":                {200, 10, "", span{0, 10, 10}},
		"of unknown length":           {200, -1, "", span{0, unknown, unknown}},
		"a range":                     {206, 6, "Bytes 4-9/10", span{4, 10, 10}},
		"of an unknown total":         {206, 6, "bytes 4-9/*", span{4, 10, unknown}},
		"a range of another length":   {206, 5, "bytes 4-9/10", span{}},
		"a range past the total":      {206, 6, "bytes 4-9/9", span{}},
		"a part that is called whole": {200, 6, "bytes 4-9/10", span{}},
		"a 206 with no range":         {206, 6, "", span{}},
	} {
		resp := &http.Response{StatusCode: tc.status, ContentLength: tc.length, Header: http.Header{"Content-Range": {tc.contentRange}}}
		assert.Equal(t, tc.want, spanOf(resp), name)
	}
}

func TestWhichResponsesContinueTheFirst(t *testing.T) {
	first, rest := head{status: 200, span: span{0, 10, 10}, etag: `"v1"`}, span{4, 10, 10}
	for name, tc := range map[string]struct {
		later     head
		sameBytes bool
		misfit    string
	}{
		"the range":        {head{status: 206, span: rest, etag: `"v1"`}, true, ""},
		"the whole again":  {first, true, ""},
		"other bytes":      {head{status: 206, span: rest, etag: `"v1"`}, false, "the file has changed"},
		"another version":  {head{status: 206, span: rest, etag: `"v2"`}, true, "the file has changed"},
		"no version":       {head{status: 206, span: rest}, true, "the server no longer names the file's version"},
		"another range":    {head{status: 206, span: span{5, 10, 10}, etag: `"v1"`}, true, "the server sent another range"},
		"another length":   {head{status: 206, span: span{4, 10, 11}, etag: `"v1"`}, true, "the server sent another length or encoding"},
		"another encoding": {head{status: 206, span: rest, etag: `"v1"`, encoding: "gzip"}, true, "the server sent another length or encoding"},
		"an error":         {head{status: 403}, true, "the server answered with status 403"},
	} {
		var reason string
		if misfit := continues(first, tc.later, question{isRange: true, from: 4}, func(int64) bool { return tc.sameBytes }); misfit != nil {
			reason = misfit.Error()
		}
		assert.Equal(t, tc.misfit, reason, name)
	}
}

func TestADigestDependsOnEveryByteAndNotOnTheSplits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	digestOf := func(content []byte) *digest {
		d := new(digest)
		for len(content) > 0 {
			n, _ := d.Write(content[:random.IntN(min(len(content), 3*blockSize)+1)])
			content = content[n:]
		}
		return d
	}
	for range 500 {
		content := make([]byte, 1+random.IntN(8*blockSize))
		want := digestOf(content)
		assert.True(t, want.equals(digestOf(content)))
		assert.False(t, want.equals(digestOf(append(make([]byte, blockSize), content...))))
		content[random.IntN(len(content))]++
		assert.False(t, want.equals(digestOf(content)))
	}
}
