package image

import (
	"fmt"
	"io"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// budget is what is left of something that an archive must not use without end.
type budget struct {
	left  int64
	spent error
}

func newBudget(limit int64, format string, args ...any) *budget {
	return &budget{left: limit, spent: fault.New(fault.TooLarge, format, args...)}
}

func byteBudget(limit int64) *budget { return &budget{left: limit, spent: tooLarge(limit)} }

func tooLarge(limit int64) error {
	size := fmt.Sprintf("%d MiB", limit>>20)
	if limit%(1<<30) == 0 {
		size = fmt.Sprintf("%d GiB", limit>>30)
	}
	return fault.New(fault.TooLarge, "the files are over the limit of %s when unpacked; leave some out", size)
}

func (b *budget) take(n int64) error {
	if n > b.left {
		b.left = -1
		return b.spent
	}
	b.left -= n
	return nil
}

func (b *budget) meter(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err := b.take(int64(n)); err != nil {
			return 0, err
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
