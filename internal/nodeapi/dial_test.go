package nodeapi

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnUnansweredWriteEndsTheConnectionOnlyIfThePeerIsSilent(t *testing.T) {
	for _, silent := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			conn := watch(near, time.Second, func() bool { return silent })
			defer conn.Close()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			_, _ = conn.Write([]byte("a slow call"))
			time.Sleep(time.Minute)
			if _, err := conn.Write([]byte("more")); (err != nil) != silent {
				t.Errorf("with a peer that is silent (%t), the next write gave %v", silent, err)
			}
		})
	}
}
