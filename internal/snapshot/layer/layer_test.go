package layer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

const testSize = 300

// drawLayer lays random changes over an empty layer, and over plain bytes to compare with.
func drawLayer(t *rapid.T) (l Layer, pack, want []byte) {
	aead, _ := NewCipher(make([]byte, 32))
	l, want = Layer{Size: testSize}, make([]byte, testSize)
	for range rapid.IntRange(0, 5).Draw(t, "rounds") {
		clear, start := rapid.SliceOfN(rapid.Byte(), 40, 40).Draw(t, "frame"), len(pack)
		pack = AppendFrame(pack, NewCompressor(), aead, clear)
		frame := &Frame{Pack: "p", Offset: int64(start), Sealed: len(pack) - start, Clear: len(clear)}
		var changes []Extent
		for at := rapid.Int64Range(0, 60).Draw(t, "first"); at < testSize; {
			e := Extent{Offset: at, Length: rapid.Int64Range(1, min(30, testSize-at)).Draw(t, "length")}
			content := make([]byte, e.Length)
			if rapid.Bool().Draw(t, "data") {
				e.Frame, e.Skip = frame, rapid.Int64Range(0, 10).Draw(t, "skip")
				copy(content, clear[e.Skip:])
			}
			copy(want[at:], content)
			changes, at = append(changes, e), e.End()+rapid.Int64Range(0, 60).Draw(t, "gap")
		}
		l = l.With(changes)
	}
	return l, pack, want
}

func TestLayerReadsAsPlainBytesDo(t *testing.T) {
	name := filepath.Join(t.TempDir(), "pack")
	rapid.Check(t, func(t *rapid.T) {
		built, pack, want := drawLayer(t)
		encoded, _ := built.MarshalBinary()
		reader := &Reader{}
		err := errors.Join(reader.Layer.UnmarshalBinary(encoded), os.WriteFile(name, pack, 0o600))
		file, openErr := os.Open(name)
		if err = errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		reader.Packs = map[string]Pack{"p": {file, make([]byte, 32)}}
		defer reader.Close()

		from := rapid.IntRange(0, testSize-1).Draw(t, "from")
		got := bytes.Repeat([]byte{0xff}, rapid.IntRange(1, testSize).Draw(t, "count"))
		want = want[from:min(from+len(got), testSize)]
		if n, err := reader.ReadAt(got, int64(from)); !bytes.Equal(got[:n], want) || errors.Is(err, io.EOF) != (n < len(got)) {
			t.Fatalf("read %x, %v; want %x", got[:n], err, want)
		}
	})
}

func FuzzUnmarshalAcceptsOnlyWhatCanBeRead(f *testing.F) {
	frame := &Frame{Pack: "p", Offset: 7, Sealed: 30, Clear: 20}
	whole, _ := Layer{Size: 100, Extents: []Extent{{5, 10, frame, 0}, {90, 10, frame, 10}}}.MarshalBinary()
	for i := range whole {
		f.Add(whole[:i+1])
		changed := bytes.Clone(whole)
		changed[i]++
		f.Add(changed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var l, again Layer
		if l.UnmarshalBinary(data) != nil {
			return
		}
		end := int64(0)
		for _, e := range l.Extents {
			if e.Offset < end || e.End() > l.Size || e.Skip+e.Length > int64(e.Frame.Clear) || e.Frame.Clear > MaxFrame {
				t.Fatalf("accepted the extent %+v of %+v", e, e.Frame)
			}
			end = e.End()
		}
		if encoded, _ := l.MarshalBinary(); again.UnmarshalBinary(encoded) != nil || !reflect.DeepEqual(l, again) {
			t.Fatalf("%+v came back as %+v", l, again)
		}
	})
}
