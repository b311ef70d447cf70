// Package splice joins two connections into one.
package splice

import (
	"io"
	"sync"
)

// Join copies both ways until both directions have ended, and closes both connections.
// The end of one direction is passed on as a half-close; an error ends both.
func Join(a, b io.ReadWriteCloser) {
	closeBoth := func() {
		_ = a.Close()
		_ = b.Close()
	}
	defer closeBoth()
	pump := func(to, from io.ReadWriteCloser) {
		_, err := io.Copy(to, from)
		half, canHalfClose := to.(interface{ CloseWrite() error })
		if err != nil || !canHalfClose || half.CloseWrite() != nil {
			closeBoth()
		}
	}
	var forward sync.WaitGroup
	forward.Go(func() { pump(b, a) })
	pump(a, b)
	forward.Wait()
}
