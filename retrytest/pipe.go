package retrytest

import (
	"context"
	"io"
	"net"
	"sync"
	"syscall"
)

// A pipeListener is a listener whose connections are in memory. It is its own address.
type pipeListener struct {
	name   string
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener(name string) *pipeListener {
	return &pipeListener{name: name, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// dial joins two pipes. One alone holds no bytes, so both ends would block when they close a TLS connection.
func (l *pipeListener) dial(ctx context.Context) (net.Conn, error) {
	client, fromClient := net.Pipe()
	server, fromServer := net.Pipe()
	select {
	case l.conns <- server:
		go relay(fromServer, fromClient)
		go relay(fromClient, fromServer)
		return client, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: l, Err: syscall.ECONNREFUSED}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr  { return l }
func (l *pipeListener) Network() string { return "pipe" }
func (l *pipeListener) String() string  { return l.name }
