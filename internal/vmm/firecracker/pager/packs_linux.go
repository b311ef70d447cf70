package pager

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// packs is the pager's side of Supply: the packs that it has, and its requests for parts of those that it lacks.
type packs struct {
	mu      sync.Mutex
	changed *sync.Cond
	whole   map[string]*os.File
	missing int
	// ranges has an entry for each request that is under way. That is nil until the answer has come.
	ranges map[want]*os.File
	// plugin is nil while none is connected.
	plugin *net.UnixConn
}

// newPacks takes nil for a pack that is missing.
func newPacks(whole map[string]*os.File) *packs {
	p := &packs{whole: whole, ranges: map[want]*os.File{}}
	p.changed = sync.NewCond(&p.mu)
	for _, file := range whole {
		if file == nil {
			p.missing++
		}
	}
	return p
}

// piece is a pack, or if partial is set the part of it from offset on. It is read at the pack's own offsets.
type piece struct {
	file    *os.File
	offset  int64
	partial bool
}

func (p piece) ReadAt(data []byte, offset int64) (int, error) {
	return p.file.ReadAt(data, offset-p.offset)
}

func (p piece) close() {
	if p.partial {
		_ = p.file.Close()
	}
}

// await waits for as long as it takes. A want with no length waits for the whole pack, which comes unasked.
func (p *packs) await(w want) piece {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.whole[w.Pack] == nil && w.Length > 0 {
		p.ranges[w] = nil
		defer delete(p.ranges, w)
		p.ask(w)
	}
	for ; ; p.changed.Wait() {
		if file := p.ranges[w]; file != nil {
			return piece{file: file, offset: w.Offset, partial: true}
		} else if file := p.whole[w.Pack]; file != nil {
			return piece{file: file}
		}
	}
}

// ask needs mu locked. A request that is lost with its plugin is repeated to the next.
func (p *packs) ask(w want) {
	if plugin := p.plugin; plugin != nil {
		go func() { _ = send(plugin, w, nil) }()
	}
}

// receive takes packs from one plugin after another until none is missing. It then closes the listener, which tells later plugins so.
func (p *packs) receive(listener *net.UnixListener) error {
	defer func() { _ = listener.Close() }()
	for p.missing > 0 { // only this goroutine changes it
		plugin, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		p.connect(plugin)
		for err == nil && p.missing > 0 {
			var w want
			var file *os.File
			if w, file, err = receive(plugin, make([]byte, unix.CmsgSpace(4))); file != nil {
				p.accept(w, file)
			} else if err == nil {
				return errors.New("a pack came without its file: the pager may have too many open")
			}
		}
		p.connect(nil)
		_ = plugin.Close()
	}
	return nil
}

func (p *packs) connect(plugin *net.UnixConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.plugin = plugin
	for w := range p.ranges {
		p.ask(w)
	}
}

func (p *packs) accept(w want, file *os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.Broadcast()
	if answer, asked := p.ranges[w]; asked && answer == nil {
		p.ranges[w] = file
	} else if has, known := p.whole[w.Pack]; w.Length == 0 && known && has == nil {
		p.whole[w.Pack] = file
		p.missing--
	} else {
		_ = file.Close()
	}
}
