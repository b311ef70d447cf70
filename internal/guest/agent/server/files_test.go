package server_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

func (a agent) read(path string) string {
	a.t.Helper()
	content, _, err := a.Read(a.t.Context(), "", path)
	must(a.t, err)
	defer content.Close()
	all, err := io.ReadAll(content)
	must(a.t, err)
	return string(all)
}

func (a agent) write(path, content string) {
	a.t.Helper()
	must(a.t, a.Write(a.t.Context(), "", path, strings.NewReader(content)))
}

func TestOddNamesAndEverySize(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	for _, name := range []string{"a b", `"it's"`, "two\nlines", "日本語/файл", "100%22+&#?"} {
		for _, size := range []int{5, 2 << 20, 512 << 10, 3, 0} { // each replaces the last
			path, content := filepath.Join(dir, name), strings.Repeat("x", size)
			a.write(path, content)
			equal(t, a.read(path) == content, true)
			entry, err := a.Stat(t.Context(), "", path)
			must(t, err)
			equal(t, entry.Path, path)
		}
	}
}

func TestProcReadsWhole(t *testing.T) {
	want, err := os.ReadFile("/proc/version")
	must(t, err)
	equal(t, newAgent(t).read("/proc/version"), string(want))
}

func TestReplacingKeepsModeAndLinks(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	must(t, os.WriteFile(dir+"/script", nil, 0o700))
	must(t, os.Symlink("script", dir+"/link"))
	for _, size := range []int{10, 2 << 20} {
		a.write(dir+"/link", strings.Repeat("x", size))
		info, err := os.Lstat(dir + "/script")
		must(t, err)
		equal(t, info.Mode(), 0o700)
		equal(t, info.Size(), int64(size))
	}
}

func TestBrokenUploadChangesNothing(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	a.write(dir+"/old", "old")
	for _, name := range []string{"old", "new"} {
		for _, size := range []int{10, 2 << 20} {
			// A form with no closing boundary fails in the agent, which has finished when it replies.
			form := "--b\r\nContent-Disposition: form-data; name=file; filename=\"" + dir + "/" + name + "\"\r\n\r\n" + strings.Repeat("x", size)
			response, err := http.Post(a.url+"/files", "multipart/form-data; boundary=b", strings.NewReader(form))
			must(t, err)
			must(t, response.Body.Close())
			equal(t, response.StatusCode, http.StatusBadRequest)
		}
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	equal(t, len(entries), 1)
	equal(t, a.read(dir+"/old"), "old")
}

func TestFullDiskKeepsTheOldFile(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	mount(t, "tmpfs", dir, "tmpfs", 0, "size=64k")
	a.write(dir+"/old", "old")
	for _, size := range []int{100 << 10, 8 << 20} {
		equal(t, fault.CodeOf(a.Write(t.Context(), "", dir+"/old", bytes.NewReader(make([]byte, size)))), fault.DiskFull)
		equal(t, a.read(dir+"/old"), "old")
	}
}

func TestListMoveRemove(t *testing.T) {
	a, dir, ctx := newAgent(t), t.TempDir(), t.Context()
	a.write(dir+"/b/c/deep", "")
	a.write(dir+"/bad\xffname", "")
	must(t, os.Symlink("nowhere", dir+"/dangling"))
	_, err := a.Move(ctx, "", dir+"/b", dir+"/a/b")
	must(t, err)
	entries, err := a.List(ctx, "", dir, 2)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name+":"+string(entry.Type))
	}
	equal(t, strings.Join(got, " "), "a:directory b:directory bad\uFFFDname:file dangling:symlink")

	_, err = a.MakeDir(ctx, "", dir+"/a")
	equal(t, fault.CodeOf(err), fault.Conflict)
	_, err = a.Stat(ctx, "", dir+"/a/b/c/deep/under")
	equal(t, fault.CodeOf(err), fault.NotFound)
	_, _, err = a.Read(ctx, "", dir)
	equal(t, fault.CodeOf(err), fault.Invalid)
	must(t, a.Remove(ctx, "", dir+"/a"))
	must(t, a.Remove(ctx, "", dir+"/a"))
	equal(t, exists(dir+"/a"), false)
}

func TestArchiveRoundTrip(t *testing.T) {
	a, from, to := newAgent(t), t.TempDir(), filepath.Join(t.TempDir(), "made")
	a.write(from+"/sub/run", "content")
	must(t, os.Chmod(from+"/sub/run", 0o750))
	must(t, os.Mkdir(from+"/empty", 0o700))
	must(t, os.Symlink("sub/run", from+"/link"))
	archive, err := a.ReadArchive(t.Context(), "", from)
	must(t, err)
	defer archive.Close()
	must(t, a.WriteArchive(t.Context(), "", to, archive))
	equal(t, a.read(to+"/link"), "content")
	for name, mode := range map[string]os.FileMode{"sub/run": 0o750, "empty": os.ModeDir | 0o700, "link": os.ModeSymlink | 0o777} {
		info, err := os.Lstat(filepath.Join(to, name))
		must(t, err)
		equal(t, info.Mode(), mode)
	}

	var escaping bytes.Buffer
	must(t, tar.NewWriter(&escaping).WriteHeader(&tar.Header{Name: "../out"}))
	equal(t, fault.CodeOf(a.WriteArchive(t.Context(), "", to, &escaping)), fault.Invalid)
}

func TestRecursiveWatch(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	watcher, err := a.Watch(ctx, "", dir, true)
	must(t, err)
	defer watcher.Close()
	await := func(name, kind string) {
		t.Helper()
		for {
			change, err := watcher.Next()
			must(t, err)
			equal(t, strings.Contains(change.Name, "yurt-upload"), false)
			if change == (envd.Change{Name: name, Type: kind}) {
				return
			}
		}
	}
	a.write(dir+"/a/b/file", "")
	await("a/b/file", "create")
	a.write(dir+"/a/b/file", strings.Repeat("x", 2<<20))
	await("a/b/file", "write")
	must(t, os.Rename(dir+"/a", dir+"/z"))
	await("z/b/file", "create")
	must(t, os.Remove(dir+"/z/b/file"))
	await("z/b/file", "remove")
}

func TestOnlyAnExactArchiveKeepsLinksAndSpecialBits(t *testing.T) {
	a, from := newAgent(t), t.TempDir()
	a.finish(a.shell("mkdir sticky; touch first; ln first second; chmod 1777 sticky; chmod 4755 first", envd.Command{Dir: from}))
	for client, want := range map[*envd.Client]string{a.Client: "1 755\n777\n", a.Exact(): "2 4755\n1777\n"} {
		to := t.TempDir()
		archive, err := client.ReadArchive(t.Context(), "", from)
		must(t, err)
		must(t, client.WriteArchive(t.Context(), "", to, archive))
		must(t, archive.Close())
		got, _, _ := a.finish(a.shell("stat -c '%h %a' second; stat -c %a sticky", envd.Command{Dir: to}))
		equal(t, got, want)
	}
}

func TestAPollHasTheEventsOfAllThatWentBefore(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	client := filesystempb.NewFilesystemClient(http.DefaultClient, a.url)
	watcher, err := client.CreateWatcher(t.Context(), &filesystempb.WatchRequest{Path: dir, Recursive: true, IncludeEntry: true})
	must(t, err)
	for round := range 20 {
		// The watch takes longer over an event than the loop does to cause it.
		for i := range 200 {
			must(t, os.Symlink("nowhere", fmt.Sprint(dir, "/", round, "-", i)))
		}
		reply, err := client.GetWatcherEvents(t.Context(), watcher)
		must(t, err)
		equal(t, len(reply.GetEvents()), 200)
	}
	_, err = client.RemoveWatcher(t.Context(), watcher)
	must(t, err)
}

func TestWatchesAreLimited(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	for count := range 65 {
		watcher, err := a.Watch(t.Context(), "", dir, false)
		if err != nil {
			equal(t, count, 64)
			equal(t, fault.CodeOf(err), fault.TooLarge)
			return
		}
		defer watcher.Close()
	}
	t.Error("the 65th watch was accepted")
}

func TestListingsAreLimited(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	a.write(dir+"/sub/0", "")
	for i := 1; i < 50_000; i++ {
		must(t, os.Link(dir+"/sub/0", dir+"/sub/"+strconv.Itoa(i)))
	}
	entries, err := a.List(t.Context(), "", dir+"/sub", 1)
	must(t, err)
	equal(t, len(entries), 50_000)
	_, err = a.List(t.Context(), "", dir, 2)
	equal(t, fault.CodeOf(err), fault.TooLarge)
}
