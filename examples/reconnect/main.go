// Reconnect keeps a TCP connection to a feed that is often busy and hangs up after each message.
// It uses a backoff.Schedule in a loop of its own, and no HTTP.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/retry/retry/backoff"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go feed(listener)

	schedule := backoff.New(backoff.Config{Base: 40 * time.Millisecond, Strategy: backoff.JitterEqual, MaxRetries: 5})
	for {
		if follow(listener.Addr().String()) {
			schedule.Reset() // the connection worked, so the next outage is a new one
		}
		delay := schedule.Next()
		if delay == backoff.Stop {
			fmt.Println("the feed is gone")
			return
		}
		fmt.Println("  reconnecting in", delay.Round(time.Millisecond))
		time.Sleep(delay)
	}
}

// follow prints the feed until it hangs up, and reports whether it said anything.
func follow(address string) (heard bool) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); heard = true {
		fmt.Println(lines.Text())
	}
	return heard
}

// feed has a message for every third connection, and closes for good after two.
func feed(listener net.Listener) {
	defer listener.Close()
	for n := 1; n <= 6; n++ {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if n%3 == 0 {
			_, _ = fmt.Fprintln(conn, "message", n/3)
		}
		_ = conn.Close()
	}
}
