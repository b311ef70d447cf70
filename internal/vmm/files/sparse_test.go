//go:build linux

package files

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestCloneCopiesAnySparseFile(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		src, dst := createFile(t, dir, "src"), createFile(t, dir, "dst")
		defer src.Close()
		defer dst.Close()

		want := make([]byte, rapid.IntRange(1, 3*chunkSize).Draw(r, "size"))
		check(t, src.Truncate(int64(len(want))))
		for range rapid.IntRange(0, 6).Draw(r, "writes") {
			start := rapid.IntRange(0, len(want)-1).Draw(r, "start")
			length := rapid.IntRange(1, len(want)-start).Draw(r, "length")
			data := bytes.Repeat([]byte{rapid.ByteRange(0, 2).Draw(r, "value")}, length)
			copy(want[start:], data)
			_, err := src.WriteAt(data, int64(start))
			check(t, err)
		}
		want = want[:rapid.IntRange(0, len(want)).Draw(r, "kept")]

		check(t, clone(t.Context(), dst, src, int64(len(want))))
		if got, err := os.ReadFile(dst.Name()); err != nil || !bytes.Equal(got, want) {
			r.Fatalf("the copy differs (error %v)", err)
		}
	})
}

func TestCopyNonZeroLeavesHoles(t *testing.T) {
	dst := createFile(t, t.TempDir(), "dst")
	defer dst.Close()
	data := make([]byte, 8<<20)
	data[PageSize], data[len(data)-1] = 1, 1
	check(t, copySparse(t.Context(), dst, bytes.NewReader(data), []Span{{0, int64(len(data))}}, int64(len(data))))
	if used := usedBytes(t, dst.Name()); used > 1<<20 {
		t.Errorf("two pages of data take %d bytes", used)
	}
	if err := copySparse(t.Context(), dst, bytes.NewReader(data[:100]), []Span{{0, 200}}, 200); err == nil {
		t.Error("a source that was cut short gave no error")
	}
}

// Every restore copies this much, where the file system has no reflinks.
func TestAnEmptyDiskIsSmall(t *testing.T) {
	if _, err := FindMkfs(); err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "disk")
	check(t, FormatDisk(t.Context(), path, 16<<10))
	if used := usedBytes(t, path); used > 2<<20 {
		t.Errorf("an empty disk of 16 GiB takes %d bytes", used)
	}
}

func createFile(t *testing.T, dir, name string) *os.File {
	file, err := os.Create(filepath.Join(dir, name))
	check(t, err)
	return file
}

func usedBytes(t *testing.T, path string) int64 {
	var stat syscall.Stat_t
	check(t, syscall.Stat(path, &stat))
	return stat.Blocks * 512
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
