package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Each shape fills a hundredth of the limits, with what costs the most memory.
func TestAnImageWithinTheLimitsFitsTheReadersMemory(t *testing.T) {
	needs.Long(t, "reads large images")
	const scale, entries = 100, maxEntries/100 - 20
	long := strings.Repeat("d", maxName) + "/"
	for name, shape := range map[string]struct {
		entry   func(i int) tar.Header
		refused bool
	}{
		"directories with long names": {entry: func(i int) tar.Header {
			return tar.Header{Typeflag: tar.TypeDir, Name: fmt.Sprintf("%s%.20s/%0255d", long, long, i)}
		}},
		"directories with attributes": {entry: func(i int) tar.Header {
			return tar.Header{Typeflag: tar.TypeDir, Name: fmt.Sprintf("%s%s%.15s/%x", long, long, long, i), PAXRecords: map[string]string{xattrRecord + "user.a": "b"}}
		}},
		"the longest paths": {refused: true, entry: func(i int) tar.Header {
			return tar.Header{Typeflag: tar.TypeReg, Name: fmt.Sprintf("%s%0250d", strings.Repeat(long, 15), i)}
		}},
	} {
		var layer bytes.Buffer
		archive := tar.NewWriter(&layer)
		for i := range entries {
			check(archive.WriteHeader(new(shape.entry(i))))
		}
		before := liveHeap()
		files := newTree(io.Discard, 1<<30)
		files.paths.left /= scale
		check(files.apply(bytes.NewReader(layer.Bytes())))
		var flat bytes.Buffer
		err := files.writeArchive(&flat, bytes.NewReader(nil))
		if shape.refused && err != nil {
			wantFault(t, err, fault.TooLarge, "paths take over 256 MiB")
			continue
		}
		check(err)

		// The ext4 writer has all the files in memory when it has read the last.
		var peak int64
		input := bytes.NewReader(flat.Bytes())
		out := &watchedFile{must(os.Create(filepath.Join(t.TempDir(), "disk"))), func() {
			if peak == 0 && input.Len() == 0 {
				peak = liveHeap() - before - int64(flat.Cap())
			}
		}}
		check(errors.Join(tar2ext4.ConvertTarToExt4(input, out, tar2ext4.MaximumDiskSize(1<<30)), out.Close()))
		runtime.KeepAlive([]any{files, &layer, &flat})
		t.Logf("%s: %d MiB at the limits", name, peak*scale>>20)
		if peak <= 0 || peak*scale>>20 > int64(heapMiB()) {
			t.Errorf("%s would take %d MiB, and a reader's heap has %d", name, peak*scale>>20, heapMiB())
		}
	}
}

type watchedFile struct {
	*os.File
	beforeWrite func()
}

func (f *watchedFile) Write(p []byte) (int, error) {
	f.beforeWrite()
	return f.File.Write(p)
}
