package server_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

const large = 2 << 20 // more than the agent reads before it touches the disk

// stall starts an upload, and returns once the agent has taken all of content and waits for more.
// finish ends the upload, whole if its argument is nil, and gives the status.
func (a agent) stall(path, content string) (finish func(error) int) {
	a.t.Helper()
	body, sender := io.Pipe()
	reply, done := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		a.handler.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/files?path="+path, body))
	}()
	_, err := io.WriteString(sender, content)
	must(a.t, err)
	return func(err error) int {
		sender.CloseWithError(err)
		<-done
		return reply.Code
	}
}

func mount(t *testing.T, source, target, kind string, flags uintptr, options string) {
	t.Helper()
	needs.Root(t, "to mount")
	if err := syscall.Mount(source, target, kind, flags, options); err != nil {
		t.Skip("this needs the right to mount:", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(target, syscall.MNT_DETACH)) })
}

func namesIn(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

// archiveOf gives each regular file as many "x" as its size.
func archiveOf(t *testing.T, headers ...*tar.Header) *bytes.Buffer {
	t.Helper()
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, header := range headers {
		must(t, archive.WriteHeader(header))
		_, err := archive.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		must(t, err)
	}
	must(t, archive.Close())
	return &buffer
}

func TestStalledUploadIsUnseenAndUndoesOnlyItself(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	first, retry := strings.Repeat("1", large), strings.Repeat("2", 2*large)
	a.write(dir+"/old", "old")
	var stalled []func(error) int
	for _, name := range []string{"new", "old", "in/new/parents"} {
		stalled = append(stalled, a.stall(dir+"/"+name, first))
	}
	equal(t, namesIn(t, dir), "old") // which is also what a snapshot or a crash would keep
	equal(t, a.read(dir+"/old"), "old")

	a.write(dir+"/new", retry)
	a.write(dir+"/old", retry)
	for _, finish := range stalled {
		equal(t, finish(io.ErrUnexpectedEOF), http.StatusBadRequest)
	}
	equal(t, namesIn(t, dir), "new old")
	equal(t, a.read(dir+"/new") == retry && a.read(dir+"/old") == retry, true)
}

func TestLastUploadToFinishWinsWhole(t *testing.T) {
	a, path := newAgent(t), t.TempDir()+"/file"
	slow := strings.Repeat("1", large)
	finish := a.stall(path, slow)
	a.write(path, strings.Repeat("2", 2*large))
	equal(t, finish(nil), http.StatusOK)
	equal(t, a.read(path) == slow, true)
}

func TestOpenReaderKeepsTheOldFile(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	for name, replace := range map[string]func() error{
		"upload": func() error { return a.Write(t.Context(), "", dir+"/file", strings.NewReader("new")) },
		"archive": func() error {
			return a.WriteArchive(t.Context(), "", dir, archiveOf(t, &tar.Header{Name: "file", Size: 3, Mode: 0o644}))
		},
	} {
		a.write(dir+"/file", "the old content")
		reader, err := os.Open(dir + "/file")
		must(t, err)
		must(t, replace())
		if got, err := io.ReadAll(reader); string(got) != "the old content" {
			t.Errorf("%s: the reader got %q, %v", name, got, err)
		}
		must(t, reader.Close())
	}
}

func TestReadersBesideWritersSeeWholeFiles(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	versions := []string{strings.Repeat("a", 10), strings.Repeat("b", 100<<10), strings.Repeat("c", 600<<10)}
	a.write(dir+"/file", versions[0])
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, version := range versions {
		writers.Go(func() {
			for ctx.Err() == nil {
				if err := a.Write(t.Context(), "", dir+"/file", strings.NewReader(version)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range 50 {
		equal(t, slices.Contains(versions, a.read(dir+"/file")), true)
		stream, err := a.ReadArchive(t.Context(), "", dir)
		must(t, err)
		archive := tar.NewReader(stream)
		header, err := archive.Next()
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, errors.Join(err, stream.Close()))
		equal(t, header.Name == "file" && slices.Contains(versions, string(content)), true)
	}
}

func TestReplacingKeepsAttributes(t *testing.T) {
	a, path := newAgent(t), t.TempDir()+"/file"
	must(t, os.WriteFile(path, nil, 0o600))
	if err := unix.Setxattr(path, "user.mine", []byte("kept"), 0); err != nil {
		t.Skip("this needs extended attributes:", err)
	}
	for _, size := range []int{3, large} {
		must(t, unix.Setxattr(path, "user.e2b.stale", []byte("dropped"), 0))
		a.write(path, strings.Repeat("x", size))
		value := make([]byte, 4)
		_, err := unix.Getxattr(path, "user.mine", value)
		must(t, err)
		equal(t, string(value), "kept")
		_, err = unix.Getxattr(path, "user.e2b.stale", nil)
		equal(t, errors.Is(err, unix.ENODATA), true)
	}
}

func TestRefusedMetadataLeavesTheOldFile(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	mount(t, "ramfs", dir, "ramfs", 0, "") // it has no extended attributes, and reports no blocks as /proc does
	a.write(dir+"/file", "the first content")
	a.write(dir+"/file", "old")
	request := httptest.NewRequest(http.MethodPost, "/files?path="+dir+"/file", strings.NewReader("new"))
	request.Header.Set("X-Metadata-A", "b")
	reply := httptest.NewRecorder()
	a.handler.ServeHTTP(reply, request)
	equal(t, reply.Code == http.StatusOK, false)
	equal(t, a.read(dir+"/file"), "old")
}

func TestWritesGoThroughLinksPipesAndDescriptors(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	must(t, os.MkdirAll(dir+"/real/sub", 0o755))
	must(t, os.Symlink("real/sub", dir+"/short"))
	must(t, os.Symlink("../target", dir+"/real/sub/dangling"))
	a.write(dir+"/short/dangling", "made")
	equal(t, a.read(dir+"/real/target"), "made")
	must(t, os.Symlink("loop", dir+"/loop"))
	equal(t, fault.CodeOf(a.Write(t.Context(), "", dir+"/loop", strings.NewReader(""))), fault.Invalid)

	must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	pipe, err := os.OpenFile(dir+"/pipe", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	defer pipe.Close()
	a.write(dir+"/pipe", "piped")
	got, err := io.ReadAll(pipe)
	must(t, err)
	equal(t, string(got), "piped")

	unlinked, err := os.Open(dir + "/real/target")
	must(t, errors.Join(err, os.Remove(dir+"/real/target")))
	defer unlinked.Close()
	a.write(fmt.Sprint("/proc/self/fd/", unlinked.Fd()), "fd")
	got, err = io.ReadAll(unlinked)
	must(t, err)
	equal(t, string(got), "fd")
	equal(t, namesIn(t, dir+"/real"), "sub")
}

func TestMountedFileChangesOnlyOnceAllHasArrived(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	a.write(dir+"/source", "old")
	a.write(dir+"/mounted", "")
	mount(t, dir+"/source", dir+"/mounted", "", syscall.MS_BIND, "")
	equal(t, a.stall(dir+"/mounted", strings.Repeat("x", large))(io.ErrUnexpectedEOF), http.StatusBadRequest)
	equal(t, a.read(dir+"/source"), "old")
	for _, size := range []int{large, 5, 0} {
		a.write(dir+"/mounted", strings.Repeat("x", size))
		equal(t, a.read(dir+"/source") == strings.Repeat("x", size), true)
	}
	equal(t, namesIn(t, dir), "mounted source")
}

func TestFailedLinkLeavesTheOldFile(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	a.write(dir+"/file", "old")
	broken := archiveOf(t, &tar.Header{Name: "file", Typeflag: tar.TypeLink, Linkname: "missing"})
	equal(t, fault.CodeOf(a.WriteArchive(t.Context(), "", dir, broken)), fault.NotFound)
	equal(t, a.read(dir+"/file"), "old")
	for range 2 { // the second time both names are one file already
		must(t, a.WriteArchive(t.Context(), "", dir, archiveOf(t, &tar.Header{Name: "twin", Typeflag: tar.TypeLink, Linkname: "file"})))
	}
	equal(t, namesIn(t, dir), "file twin")
}

func TestMoveToAnotherDiskIsWholeOrNothing(t *testing.T) {
	a, from, to := newAgent(t), t.TempDir(), t.TempDir()
	mount(t, "tmpfs", to, "tmpfs", 0, "size=64k")
	a.write(to+"/file", "old")
	a.write(from+"/large", strings.Repeat("x", large))
	if _, err := a.Move(t.Context(), "", from+"/large", to+"/file"); err == nil {
		t.Error("a move to a full disk succeeded")
	}
	equal(t, a.read(to+"/file") == "old", true)
	equal(t, namesIn(t, from)+", "+namesIn(t, to), "large, file")

	a.write(from+"/tree/small", "new")
	must(t, os.Chmod(from+"/tree/small", 0o750))
	entry, err := a.Move(t.Context(), "", from+"/tree", to+"/tree")
	must(t, err)
	equal(t, entry.Name, "tree")
	entry, err = a.Move(t.Context(), "", to+"/tree/small", from+"/large")
	must(t, err)
	equal(t, entry.Mode, 0o750)
	equal(t, a.read(from+"/large"), "new")
	equal(t, namesIn(t, from)+", "+namesIn(t, to+"/tree"), "large, ")
}

func TestWatchSeesAnUploadAsAPlainWrite(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	watcher, err := a.Watch(ctx, "", dir, true)
	must(t, err)
	defer watcher.Close()
	for step, test := range []struct {
		name string
		size int
		want string
	}{
		{"a", 5, "chmod create write"},
		{"b", large, "chmod create write"},
		{"c", 0, "chmod create"},
		{"#1", 5, "chmod create write"},
		{"a", 3, "chmod write"},
		{"a", 0, "chmod write"},
		{"a", large, "create write"},
	} {
		a.write(filepath.Join(dir, test.name), strings.Repeat("x", test.size))
		marker := fmt.Sprint("step-", step)
		must(t, os.Symlink("nowhere", dir+"/"+marker))
		seen := map[string]bool{}
		for {
			change, err := watcher.Next()
			must(t, err)
			if change.Name == marker {
				break
			}
			equal(t, change.Name, test.name)
			seen[change.Type] = true
		}
		if got := strings.Join(slices.Sorted(maps.Keys(seen)), " "); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
