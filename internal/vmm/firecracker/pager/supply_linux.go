package pager

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// A pager has no network, so the plugin fetches for it. Each message between them is a want as JSON. The pager's is a request.
// The plugin's comes with a file that has those bytes.
type want struct {
	Pack string
	// Length is 0 for a whole pack.
	Offset, Length int64
}

const (
	// supplyNetwork keeps messages apart.
	supplyNetwork = "unixpacket"
	maxRange      = 2 * layer.MaxFrame

	wholePacksAtOnce = 4
	rangesAtOnce     = 16
)

func supplyPath(spec vmm.Spec) string { return filepath.Join(process.Dir(spec), "supply.sock") }

// Supply implements vmm.OnDemand.
func Supply(ctx context.Context, spec vmm.Spec, from vmm.Fetcher) error {
	conn, err := process.Dial(ctx, supplyNetwork, supplyPath(spec))
	if errors.Is(err, unix.ECONNREFUSED) { // the pager has stopped listening
		return nil
	} else if err != nil {
		return err
	}
	pager := conn.(*net.UnixConn)
	ctx, stop := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = pager.Close() })

	var wholes, ranges errgroup.Group
	wholes.SetLimit(1 + wholePacksAtOnce)
	ranges.SetLimit(rangesAtOnce)
	deliver := func(w want) func() error {
		return func() error {
			if err := answer(ctx, pager, from, w); err != nil {
				stop(err)
			}
			return nil
		}
	}
	wholes.Go(func() error {
		for _, pack := range from.Packs() {
			wholes.Go(deliver(want{Pack: pack}))
		}
		return nil
	})
	for ctx.Err() == nil {
		switch w, _, err := receive(pager, nil); {
		case err != nil:
			stop(err)
		case w.Length <= 0 || w.Length > maxRange:
			stop(fmt.Errorf("the pager asked for %d bytes", w.Length))
		default:
			ranges.Go(deliver(w))
		}
	}
	_, _ = wholes.Wait(), ranges.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errHungUp) {
		return err
	}
	return nil
}

// errHungUp means that the pager has all its packs, or has ended.
var errHungUp = errors.New("the other side has hung up")

func answer(ctx context.Context, pager *net.UnixConn, from vmm.Fetcher, w want) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	var file *os.File
	if w.Length == 0 {
		file, err = from.Open(ctx, w.Pack)
	} else if data, rangeErr := from.Range(ctx, w.Pack, w.Offset, w.Length); rangeErr != nil {
		err = rangeErr
	} else {
		file, err = process.MemoryFile("range", data)
	}
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return send(pager, w, unix.UnixRights(int(file.Fd())))
}

func send(conn *net.UnixConn, w want, rights []byte) error {
	message, _ := json.Marshal(w) // it cannot fail
	_, _, err := conn.WriteMsgUnix(message, rights, nil)
	return hungUp(err)
}

// receive returns the file that came with a message, if rights has room for one. Otherwise the kernel closes it.
func receive(conn *net.UnixConn, rights []byte) (w want, _ *os.File, _ error) {
	message := make([]byte, 512)
	n, rightsSize, _, _, err := conn.ReadMsgUnix(message, rights)
	if err != nil {
		return w, nil, hungUp(err)
	}
	if err := json.Unmarshal(message[:n], &w); err != nil {
		return w, nil, err
	}
	if fd, found := onlyDescriptor(rights[:rightsSize]); found {
		return w, os.NewFile(uintptr(fd), w.Pack), nil
	}
	return w, nil, nil
}

func onlyDescriptor(control []byte) (fd int, found bool) {
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], true
		}
	}
	return 0, false
}

func hungUp(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return errHungUp
	}
	return err
}
