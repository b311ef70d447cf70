package template

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// kernelTemplate is the quickest to build, for a node that has no kernel yet.
const kernelTemplate = "slim"

// Build is a template of a tenant's, or an image, as this node has it.
type Build struct {
	// Owner is the tenant. Owners share no snapshot.
	Owner string
	// Root and Top are the paths of read-only ext4 disks, and equal ids mean equal bytes.
	// Top is optional, and is an overlayfs layer over Root.
	RootID, Root string
	TopID, Top   string
	Settings     guest.Settings
	Network      Network
}

// SnapshotOf is Snapshot for a build, which boots with this node's kernel.
// If its start or ready command fails, the error is a fault.StartFailed.
func (s *Store) SnapshotOf(ctx context.Context, build Build, shape Shape, room Room, progress func(string)) (Snapshot, error) {
	if build.Owner == "" || build.RootID == "" || (build.Top == "") != (build.TopID == "") {
		return Snapshot{}, errors.New("a build needs an owner, and an id for each of its disks")
	}
	if room.Limits.MemoryMiB == 0 || room.Limits.CPUs == 0 {
		return Snapshot{}, errors.New("a build's commands need limits on their memory and CPU")
	}
	if build.Network.Open() && (build.Network.Via == "" || room.Connect == nil) {
		return Snapshot{}, errors.New("a build that has a network needs a gateway")
	}
	if err := s.checkBoot(ctx, shape); err != nil {
		return Snapshot{}, err
	}
	drops := s.dropsOf(build.Owner)
	before := drops.Load()
	kernel, err := s.kernelFor(ctx, build, progress)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot, err := s.ensureSnapshot(ctx, ownerPrefix(build.Owner), kernel, build, shape, room, about("build", progress))
	if err == nil && drops.Load() != before {
		err = errors.Join(errors.New("its tenant's templates were removed from this node meanwhile"), s.removeSnapshots(build.Owner))
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("starting the template: %w", err)
	}
	return snapshot, nil
}

func (s *Store) kernelFor(ctx context.Context, build Build, progress func(string)) (entry, error) {
	if kernel, found := s.presentKernel(build); found {
		return kernel, nil
	}
	return s.image(ctx, kernelTemplate, about(kernelTemplate, progress))
}

// presentKernel prefers the image that is the build's root, since only that has its kernel's other modules.
func (s *Store) presentKernel(build Build) (_ entry, found bool) {
	var present []entry
	for _, name := range Names() {
		if image, err := s.images.use(imageEntry(name)); err == nil {
			present = append(present, image)
		}
	}
	if len(present) == 0 {
		return entry{}, false
	}
	return present[max(0, slices.IndexFunc(present, func(image entry) bool { return image.BuildID == build.RootID }))], true
}

// Drop removes the snapshots of an owner's builds, which hold its data in clear. One that is being made fails.
func (s *Store) Drop(owner string) error {
	s.dropsOf(owner).Add(1)
	return s.removeSnapshots(owner)
}

func (s *Store) removeSnapshots(owner string) error {
	finished, _, err := s.SnapshotsOf(owner)
	for _, dir := range finished {
		err = errors.Join(err, s.Evict(dir))
	}
	return err
}

// SnapshotsOf lists the directories of an owner's snapshots. That of a finished one was modified at its last use.
func (s *Store) SnapshotsOf(owner string) (finished, unfinished []string, _ error) {
	files, err := os.ReadDir(s.snapshots.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	prefix := ownerPrefix(owner) + "-"
	for _, file := range files {
		switch dir := filepath.Join(s.snapshots.dir, file.Name()); {
		case strings.HasPrefix(file.Name(), prefix):
			finished = append(finished, dir)
		case strings.HasPrefix(file.Name(), scratchPrefix+prefix):
			unfinished = append(unfinished, filepath.Join(dir, outDir))
		}
	}
	return finished, unfinished, err
}

// Evict removes a finished snapshot.
func (s *Store) Evict(dir string) error { return s.snapshots.discard(filepath.Base(dir)) }

func (s *Store) dropsOf(owner string) *atomic.Int64 {
	count, _ := s.drops.LoadOrStore(owner, new(atomic.Int64))
	return count.(*atomic.Int64)
}

// ownerPrefix starts the names of an owner's snapshots.
func ownerPrefix(owner string) string {
	sum := sha256.Sum256([]byte(owner))
	return fmt.Sprintf("build%x", sum[:16])
}

const (
	debianKeyring  = "/usr/share/keyrings/debian-archive-keyring.gpg"
	publicMirror   = "http://deb.debian.org/debian"
	publicSecurity = "http://deb.debian.org/debian-security"
)

// transportOption matches the apt settings that say how to reach a mirror. Those that
// would let an unsigned archive through are left out on purpose.
var transportOption = regexp.MustCompile(`(?i)^Acquire::(https?::\S+|Check-Date|Check-Valid-Until|ForceIPv[46]|Retries) "`)

// writeAptSettings puts the host's proxy, CA, logins and, if it runs Debian, mirrors in dir, as apt.conf and sources.list.
func writeAptSettings(ctx context.Context, dir string) error {
	dump, err := exec.CommandContext(ctx, "apt-config", "dump").Output()
	if err != nil {
		return fmt.Errorf("apt-config dump: %w", err)
	}
	targets, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)").Output()
	if err != nil {
		return fmt.Errorf("apt-get indextargets: %w", err)
	}
	options, sources := parseAptSettings(string(dump), string(targets))
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "apt.conf"), []byte(options), 0o600),
		os.WriteFile(filepath.Join(dir, "sources.list"), []byte(sources), 0o600),
	)
}

// parseAptSettings returns how a build reaches Debian's archive. The options may have a proxy's password.
func parseAptSettings(dump, targets string) (options, sources string) {
	var conf strings.Builder
	conf.WriteString(`Acquire::Retries "3";
Dir::Etc::netrc "/etc/apt/auth.conf";
Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
`)
	for line := range strings.Lines(dump) {
		if transportOption.MatchString(line) {
			conf.WriteString(line)
		}
	}
	mirrors := map[string]string{}
	for line := range strings.Lines(targets) {
		label, uri, _ := strings.Cut(strings.TrimSpace(line), " ")
		if mirrors[label] == "" && !strings.Contains(uri, " ") && !strings.HasPrefix(uri, "cdrom:") {
			mirrors[label] = uri
		}
	}
	return conf.String(), aptSources(cmp.Or(mirrors["Debian"], publicMirror), cmp.Or(mirrors["Debian-Security"], publicSecurity))
}

func aptSources(mirror, security string) string {
	return fmt.Sprintf("deb [signed-by=%[1]s] %[2]s %[4]s main\ndeb [signed-by=%[1]s] %[3]s %[4]s-security main\n",
		debianKeyring, mirror, security, suite)
}

// errorLines is how much of a failed program's output its error shows.
const errorLines = 12

// urlLogin matches the user and password in a mirror's or a proxy's address.
var urlLogin = regexp.MustCompile(`://[^/@\s]+@`)

// runContained runs a program in mount and process namespaces of its own, and passes on each line that it
// prints. However the program or this process ends, none of the program's mounts or children is left.
func runContained(ctx context.Context, dir string, onLine func(string), argv ...string) error {
	// The shell is the namespace's first process, which must collect orphans and gets no default signal handling.
	wrapper := []string{"--mount", "--pid", "--mount-proc", "--fork", "--kill-child", "sh", "-c", `umask 022; "$@"; exit`, "sh"}
	cmd := exec.CommandContext(ctx, "unshare", append(wrapper, argv...)...)
	cmd.Dir = dir
	cmd.Env = buildEnvironment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout

	// Pdeathsig fires when the thread that started the program ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	var tail []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		onLine(lines.Text())
		tail = append(tail[max(0, len(tail)+1-errorLines):], lines.Text())
	}
	_, _ = io.Copy(io.Discard, output) // if a line was too long to scan
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w:\n%s", argv[0], err, urlLogin.ReplaceAllString(strings.Join(tail, "\n"), "://"))
	}
	return nil
}

// buildEnvironment keeps the host's tokens away from packages' scripts.
func buildEnvironment() []string {
	env := []string{"LC_ALL=C.UTF-8", "PATH=/usr/sbin:/usr/bin:/sbin:/bin:" + os.Getenv("PATH")}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
