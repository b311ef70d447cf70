//go:build linux

package dev

import (
	"context"
	"math/rand/v2"
	"net"
	"time"

	"github.com/yurt-sandbox/yurt/internal/splice"
)

const healthTimeout = 2 * time.Second

// balancer stands for a company's TCP load balancer. It gives each new connection to any healthy server, leader or not,
// and leaves an open one where it is, also when that server hangs.
type balancer struct {
	backends []string
	health   string // the path at which a healthy server answers 200
}

func (b balancer) serve(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			if server := b.dial(); server != nil {
				splice.Join(client, server)
			}
		}()
	}
}

// dial returns nil if no server is healthy.
func (b balancer) dial() net.Conn {
	for _, i := range rand.Perm(len(b.backends)) {
		ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
		err := healthy(ctx, "http://"+b.backends[i]+b.health)
		cancel()
		if err != nil {
			continue
		}
		if server, err := net.Dial("tcp", b.backends[i]); err == nil {
			return server
		}
	}
	return nil
}
