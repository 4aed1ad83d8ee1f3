package main

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gobwas/ws"
	"golang.org/x/sys/unix"
)

// hub knows who hears each channel, and learns from epoll who has left.
type hub struct {
	epoll    int
	mutex    sync.Mutex
	clients  map[int32]client
	channels map[string][]*net.TCPConn
}

type client struct {
	conn     *net.TCPConn
	channels []string
}

var greeting = ws.MustCompileFrame(ws.NewTextFrame([]byte(`{"connect":{}}`)))

func newHub() (*hub, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &hub{epoll: epoll, clients: map[int32]client{}, channels: map[string][]*net.TCPConn{}}, err
}

func (h *hub) join(conn *net.TCPConn, channels []string) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	interest := unix.EpollEvent{Events: unix.EPOLLIN}
	if err := raw.Control(func(fd uintptr) { interest.Fd = int32(fd) }); err != nil {
		return err
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err := unix.EpollCtl(h.epoll, unix.EPOLL_CTL_ADD, int(interest.Fd), &interest); err != nil {
		return err
	}
	h.clients[interest.Fd] = client{conn, channels}
	for _, channel := range channels {
		h.channels[channel] = append(h.channels[channel], conn)
	}
	conn.Write(greeting) // If a write fails, watch hears of it.
	return nil
}

func (h *hub) send(channel string, frames []byte) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, conn := range h.channels[channel] {
		conn.Write(frames)
	}
}

// watch drops each client that becomes readable, since all that one may say is goodbye.
func (h *hub) watch() error {
	// Waiting through the runtime's poller leaves no thread blocked in a system call.
	if err := unix.SetNonblock(h.epoll, true); err != nil {
		return err
	}
	raw, err := os.NewFile(uintptr(h.epoll), "epoll").SyscallConn()
	if err != nil {
		return err
	}
	events := make([]unix.EpollEvent, 1024)
	return errors.Join(raw.Read(func(uintptr) bool {
		for {
			var count int
			if count, err = unix.EpollWait(h.epoll, events, 0); count <= 0 {
				return err != nil
			}
			for _, event := range events[:count] {
				h.leave(event.Fd)
			}
		}
	}), err)
}

func (h *hub) leave(fd int32) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	client := h.clients[fd]
	delete(h.clients, fd)
	for _, channel := range client.channels {
		rest := slices.DeleteFunc(h.channels[channel], func(c *net.TCPConn) bool { return c == client.conn })
		if h.channels[channel] = rest; len(rest) == 0 {
			delete(h.channels, channel)
		}
	}
	client.conn.Close()
}
