// Reconnect keeps a TCP connection to a feed that flaps: it hangs up at once on most connections.
// The waits go on growing until a connection has stayed up for a while. It uses no HTTP.
package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"github.com/retry/retry/backoff"
)

const healthyAfter = 300 * time.Millisecond // a real program might take a minute

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go feed(listener)

	reconnect := backoff.Loop{
		Backoff:    backoff.Config{Base: 40 * time.Millisecond, Strategy: backoff.JitterEqual},
		MaxTries:   5,
		ResetAfter: healthyAfter,
		OnFailure: func(_ int, _ error, wait time.Duration) {
			if wait != backoff.Stop {
				fmt.Println("  reconnecting in", wait.Round(time.Millisecond))
			}
		},
	}
	err = reconnect.Run(context.Background(), func(ctx context.Context) error { return follow(ctx, listener.Addr().String()) })
	fmt.Println("the feed is gone:", err)
}

// follow prints the feed until it hangs up, and returns why.
func follow(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	lines := bufio.NewScanner(conn)
	for lines.Scan() {
		fmt.Println(lines.Text())
	}
	return cmp.Or(lines.Err(), io.EOF)
}

// feed greets every connection, keeps only the fourth open for a while, and then closes for good.
func feed(listener net.Listener) {
	defer listener.Close()
	for n := 1; n <= 4; n++ {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if _, _ = fmt.Fprintln(conn, "hello"); n == 4 {
			time.Sleep(2 * healthyAfter)
			_, _ = fmt.Fprintln(conn, "some news")
		}
		_ = conn.Close()
	}
}
