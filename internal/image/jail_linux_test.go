package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func writeTopFrom(ctx context.Context, t *testing.T, changes io.Reader) error {
	needRoot(t)
	out := must(os.Create(filepath.Join(t.TempDir(), "disk")))
	defer out.Close()
	return WriteTop(ctx, changes, out, 1<<30)
}

// whenRead is an empty archive that calls do when a reader first asks for it.
func whenRead(do func()) io.Reader {
	return io.MultiReader(readerFunc(func([]byte) (int, error) { do(); return 0, io.EOF }), bytes.NewReader(tarOf()))
}

func text(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// readerOf returns the directory in /proc of a process's reader, and that of its cgroup for a controller.
func readerOf(t *testing.T, parent int) (proc string, group func(controller string) string) {
	for _, status := range must(filepath.Glob("/proc/[0-9]*/status")) {
		if s := text(status); strings.Contains(s, "Name:\t"+role+"\n") && strings.Contains(s, fmt.Sprintf("PPid:\t%d\n", parent)) {
			proc = filepath.Dir(status)
			name := regexp.MustCompile(`/yurt/\w+`).FindString(text(proc + "/cgroup"))
			return proc, func(controller string) string {
				if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
					controller = ""
				}
				return filepath.Join("/sys/fs/cgroup", controller, name)
			}
		}
	}
	t.Fatal("there is no reader")
	return "", nil
}

func isGone(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, os.ErrNotExist)
}

func TestAReaderHasOnlyItsInputAndOutput(t *testing.T) {
	t.Setenv("VAULT_TOKEN", "secret")
	stray := must(unix.FcntlInt(must(os.Open(t.TempDir())).Fd(), unix.F_DUPFD, 100))
	defer unix.Close(stray)
	var proc string
	var group func(string) string
	check(writeTopFrom(t.Context(), t, whenRead(func() {
		proc, group = readerOf(t, os.Getpid())
		for _, thread := range must(filepath.Glob(proc + "/task/*/status")) {
			for _, want := range []string{`Uid:(\t189\d{7}){4}`, `Gid:(\t189\d{7}){4}`, `Groups:\s*`, `CapPrm:\t0+`, `NoNewPrivs:\t1`, `Seccomp:\t2`} {
				if !regexp.MustCompile(`(?m)^` + want + `$`).MatchString(text(thread)) {
					t.Errorf("%s lacks %s", thread, want)
				}
			}
		}
		for _, kind := range []string{"net", "pid", "ipc"} {
			if must(os.Readlink(proc+"/ns/"+kind)) == must(os.Readlink("/proc/self/ns/"+kind)) {
				t.Errorf("it shares the %s namespace", kind)
			}
		}
		if files := must(os.ReadDir(proc + "/root")); len(files) > 0 || strings.Contains(text(proc+"/environ"), "secret") {
			t.Errorf("it has the files %v, and the variables %q", files, text(proc+"/environ"))
		}
		for _, fd := range must(filepath.Glob(proc + "/fd/*")) {
			if target := must(os.Readlink(fd)); !regexp.MustCompile(`^pipe:|^anon_inode:|/disk$|/disk\.scratch-\d+$`).MatchString(target) {
				t.Errorf("it has %s open", target)
			}
		}
		memory := text(group("memory")+"/memory.max") + text(group("memory")+"/memory.limit_in_bytes")
		cpu := text(group("cpu")+"/cpu.max") + text(group("cpu")+"/cpu.cfs_quota_us")
		if memory != fmt.Sprintln(readerLimits.MemoryMiB<<20) || !strings.HasPrefix(cpu, "100000") {
			t.Errorf("its limits are %q and %q", memory, cpu)
		}
		if check(cgroup.SweepTemporary()); isGone(group("memory")) {
			t.Error("a sweep took a group that is in use")
		}
	})))
	if !isGone(proc) || !isGone(group("memory")) {
		t.Errorf("%s or %s is left", proc, group("memory"))
	}
}

// again runs the test in a new process, in which isAgain is true.
func again(t *testing.T) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "YURT_TEST_AGAIN=1", "TMPDIR="+t.TempDir())
	return cmd
}

var isAgain = os.Getenv("YURT_TEST_AGAIN") != ""

func TestTheFilterRefusesNewFilesAndSockets(t *testing.T) {
	if isAgain {
		check(filterSyscalls())
		_, ofOpen := unix.Open(os.DevNull, unix.O_RDONLY, 0)
		_, ofSocket := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		fmt.Println(ofOpen, ofSocket, unix.Prctl(unix.PR_SET_PDEATHSIG, 0, 0, 0, 0))
		unix.Exit(0)
	}
	if got, err := again(t).CombinedOutput(); string(got) != fmt.Sprintln(unix.ENOSYS, unix.ENOSYS, unix.ENOSYS) {
		t.Errorf("got %s, %v", got, err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for ", what)
		}
	}
}

// stop keeps a reader from noticing that its pipes have closed, as a long piece of work would.
func stop(t *testing.T, proc string) (hasEnded func() bool) {
	dir := must(os.Open(proc))
	defer dir.Close()
	check(unix.PidfdSendSignal(int(dir.Fd()), unix.SIGSTOP, nil, 0))
	await(t, "the reader to stop", func() bool { return strings.Contains(text(proc+"/status"), "State:\tT") })
	return func() bool { return isGone(proc) || strings.Contains(text(proc+"/status"), "State:\tZ") }
}

func TestAReaderDiesWithItsRequest(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := writeTopFrom(ctx, t, whenRead(func() {
		proc, _ := readerOf(t, os.Getpid())
		hasEnded := stop(t, proc)
		cancel()
		await(t, "the reader's end", hasEnded)
	}))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAReaderDiesWithItsCaller(t *testing.T) {
	needRoot(t)
	if isAgain {
		check(writeTopFrom(t.Context(), t, whenRead(func() { fmt.Println(); time.Sleep(time.Hour) })))
	}
	caller := again(t)
	output := must(caller.StdoutPipe())
	check(caller.Start())
	must(output.Read(make([]byte, 1)))
	proc, group := readerOf(t, caller.Process.Pid)
	hasEnded := stop(t, proc)
	check(caller.Process.Kill())
	_ = caller.Wait()
	await(t, "the reader's end", hasEnded)
	await(t, "a sweep of its group", func() bool { check(cgroup.SweepTemporary()); return isGone(group("memory")) })
}

func TestTheMemoryLimitIsNamed(t *testing.T) {
	defer func(before cgroup.Limits) { readerLimits = before }(readerLimits)
	readerLimits.MemoryMiB = 32
	check(writeTopFrom(t.Context(), t, bytes.NewReader(tarOf("a"))))
	var links []any
	for i := range 12_000 {
		links = append(links, tar.Header{Typeflag: tar.TypeSymlink, Name: fmt.Sprint(i), Linkname: strings.Repeat("x", 4000)})
	}
	wantFault(t, writeTopFrom(t.Context(), t, bytes.NewReader(tarOf(links...))), fault.TooLarge, "limit of 32 MiB of memory")
}

func TestTheSendersFailureIsKept(t *testing.T) {
	failingLast := func(err error) error {
		return writeTopFrom(t.Context(), t, io.MultiReader(bytes.NewReader(tarOf("a="+strings.Repeat("x", 2*chunkSize))), iotest.ErrReader(err)))
	}
	wantFault(t, failingLast(errors.New("no room")), fault.Invalid, "the sandbox's changes: the archive is damaged or cut short (no room)")
	wantFault(t, failingLast(fault.New(fault.Unavailable, "it broke")), fault.Unavailable, "the sandbox's changes: it broke")
	if err := failingLast(context.DeadlineExceeded); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAFullDiskIsNamed(t *testing.T) {
	needRoot(t)
	dir := t.TempDir()
	check(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"))
	defer func() { check(unix.Unmount(dir, unix.MNT_DETACH)) }()
	out := must(os.Create(filepath.Join(dir, "disk")))
	defer out.Close()
	for _, size := range []int{60 << 10, 1 << 20} { // the first fits the scratch file
		wantFault(t, WriteTop(t.Context(), bytes.NewReader(tarOf("a="+strings.Repeat("x", size))), out, testLimit), fault.DiskFull, "no room")
	}
}

func TestAReaderIsNotTrusted(t *testing.T) {
	j := job{opens: 1, open: func(context.Context, part) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("")), nil }}
	for want, requests := range map[string][]string{
		"more than its input": {`{"Open": {}}`, `{"Open": {}}`},
		"asked for more":      {`{"Open": {}}`, `{}`, `{}`},
		"no valid request":    {`{"Open": {"Digest": "sha256:../../other"}}`},
		"too long":            {strings.Repeat(" ", maxRequest) + `{"Done": {}}`},
		"reader failed":       {`{"Failed": {"Code": "key_revoked"}}`},
		"without a result":    nil,
	} {
		_, err := j.serve(t.Context(), strings.NewReader(strings.Join(slices.Insert(requests, 0, "{}"), "\n")), io.Discard)
		if fault.CodeOf(err) != fault.Internal || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an internal error with %q", err, want)
		}
	}
}
