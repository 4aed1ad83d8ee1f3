// Command gobwas does Doorbell's job with gobwas/ws and epoll: an idle client has no goroutine
// and no buffer.
//
// Usage: gobwas PORT API_PORT SECRET
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/gobwas/ws"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: gobwas PORT API_PORT SECRET")
	}
	port, apiPort, secret := os.Args[1], os.Args[2], os.Args[3]
	hub, err := newHub()
	check(err)
	go func() { check(hub.watch()) }()

	// Upgrades have a port of their own, so that they bypass net/http and its buffers.
	config := net.ListenConfig{KeepAlive: -1}
	listener, err := config.Listen(context.Background(), "tcp", "127.0.0.1:"+port)
	check(err)
	http.HandleFunc("POST /api/batch", func(w http.ResponseWriter, r *http.Request) {
		publish(hub, secret, w, r)
	})
	http.HandleFunc("POST /collect", func(http.ResponseWriter, *http.Request) { debug.FreeOSMemory() })
	go func() { check(http.ListenAndServe("127.0.0.1:"+apiPort, nil)) }()
	for {
		conn, err := listener.Accept()
		check(err)
		go func() {
			if admit(hub, secret, conn.(*net.TCPConn)) != nil {
				conn.Close()
			}
		}()
	}
}

func admit(hub *hub, secret string, conn *net.TCPConn) error {
	var user claims
	upgrader := ws.Upgrader{OnRequest: func(target []byte) error {
		_, query, _ := strings.Cut(string(target), "?")
		values, err := url.ParseQuery(query)
		if err == nil {
			user, err = verify(values.Get("token"), secret)
		}
		return err
	}}
	if _, err := upgrader.Upgrade(conn); err != nil {
		return err
	}
	return hub.join(conn, append(user.Channels, "#"+user.Sub))
}

func publish(hub *hub, secret string, w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-API-Key") != secret {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	var batch struct{ Commands []struct{ Publish event } }
	if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	// A run of events for one channel costs each subscriber one write.
	var frames bytes.Buffer
	for i, command := range batch.Commands {
		check(ws.WriteFrame(&frames, ws.NewTextFrame(command.Publish.push())))
		channel := command.Publish.Channel
		if i+1 == len(batch.Commands) || batch.Commands[i+1].Publish.Channel != channel {
			hub.send(channel, frames.Bytes())
			frames.Reset()
		}
	}
	replies := strings.TrimSuffix(strings.Repeat(`{"publish":{}},`, len(batch.Commands)), ",")
	body := []byte(`{"replies":[` + replies + `]}`)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Write(body)
}

type event struct {
	Channel string
	Data    json.RawMessage
}

func (e event) push() []byte {
	channel, err := json.Marshal(e.Channel)
	check(err)
	return slices.Concat([]byte(`{"channel":`), channel, []byte(`,"pub":{"data":`), e.Data, []byte(`}}`))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
