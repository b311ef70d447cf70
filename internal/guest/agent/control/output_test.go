package control

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

func TestOutputIsBoundedAndWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const piece = 30_000
		want := make([]byte, 5*maxUnread)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		o := newOutput()
		go func() {
			for part := range slices.Chunk(want, piece) {
				_, _ = o.stdout.Write(part)
			}
			o.end(guest.Exit{Code: 3})
		}()

		var got []byte
		var previous int64
		for {
			synctest.Wait() // the writer has gone as far as it may
			if held := len(o.stdout.data); held > maxUnread+guest.MaxTaskChunk+piece {
				t.Fatalf("the agent holds %d bytes", held)
			}
			offset := int64(len(got))
			chunk, err := o.read(t.Context(), offset, 0)
			if err != nil {
				t.Fatal(err)
			}
			// A host that died before it saved its place starts from the one before.
			again, err := o.read(t.Context(), previous, 0)
			if err != nil || !bytes.HasPrefix(want[previous:], again.Stdout) {
				t.Fatalf("going back from %d to %d: %v", offset, previous, err)
			}
			got, previous = append(got, chunk.Stdout...), offset
			if chunk.Exit != nil {
				break
			}
		}
		if !bytes.Equal(got, want) {
			t.Errorf("got %d bytes, which are not the %d written", len(got), len(want))
		}
	})
}

func TestReadWaitsUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := newOutput().read(ctx, 0, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestReadRefusesOffsetsOutsideTheOutput(t *testing.T) {
	for _, offsets := range [][2]int64{{-1, 0}, {1, 0}, {0, 1}} {
		if _, err := newOutput().read(t.Context(), offsets[0], offsets[1]); !errors.Is(err, errInvalid) {
			t.Errorf("%v gave %v", offsets, err)
		}
	}
}
