package outbox_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func Example() {
	server := httptest.NewServer(retrytest.Script(retrytest.Reply(201, "stored"), retrytest.Reply(422, "no such sensor")))
	defer server.Close()
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir) //nolint:errcheck // it is only a temporary directory

	box, err := outbox.Open(filepath.Join(dir, "outbox.db"), http.DefaultClient)
	if err != nil {
		panic(err)
	}
	defer box.Close()
	for _, reading := range []string{"hall=21", "attic=35"} {
		req, _ := http.NewRequest(http.MethodPost, server.URL, strings.NewReader(reading))
		fmt.Println(box.Enqueue(req))
	}
	fmt.Println(box.Drain(context.Background()))
	for m, err := range box.Dead() {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s was %v with %d\n", m.Body, m.Reason, m.LastStatus)
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
	// <nil>
	// attic=35 was rejected with 422
}
