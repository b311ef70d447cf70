package firecracker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/isolate"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// Paths inside the jail. Snapshots record those of the disks, so they never change.
const (
	jailBaseDisk = "/base.img"
	jailDisk     = "/disk.img"

	jailKernel     = "/kernel"
	jailInitrd     = "/initrd"
	jailMemory     = "/memory"
	jailDevices    = "/devices"
	jailMemoryOut  = "/memory.out"
	jailDevicesOut = "/devices.out"
	jailScratch    = "/scratch"
	jailPager      = "/pager.sock"
	jailLog        = "/log.pipe"
	jailSocket     = "/api.sock"
)

func jailDrive(d vmm.Drive) string { return "/" + d.ID + ".img" }

// jail is the root directory of one Firecracker.
//
// Files get there by bind mounts, which work across file systems, share the page
// cache, and can be read-only whatever the file's mode. The mounts are made in a
// namespace that only Firecracker inherits, so the host never sees or leaks one.
type jail struct {
	spec vmm.Spec
	*installation
	shared map[string]string // read-only files: from the path inside to the host's
}

// inJail is the host's path for a path inside. It goes through a link, since the
// jailer's own layout depends on the binary's name, which an upgrade may change.
func inJail(spec vmm.Spec, path string) string { return filepath.Join(process.Dir(spec), "root", path) }

func (j jail) root() string { return filepath.Join(process.Dir(j.spec), j.layout()) }

func (j jail) layout() string {
	return filepath.Join("jail", filepath.Base(j.firecracker.Path), j.spec.ID, "root")
}

// create makes the directory, and the files that enter mounts over.
func (j jail) create() error {
	if err := os.MkdirAll(j.root(), 0o700); err != nil {
		return err
	}
	for inside, source := range j.shared {
		if err := checkReadable(source, j.spec.UID); err != nil {
			return err
		}
		if err := os.WriteFile(j.root()+inside, nil, 0); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(j.root()+jailDisk, nil, 0),
		os.Mkdir(j.root()+jailScratch, 0o755),
		os.Chown(process.Disk(j.spec), j.spec.UID, j.spec.UID),
		process.CreateLog(j.spec, j.root()+jailLog),
		os.Symlink(j.layout(), inJail(j.spec, "")),
	)
}

func checkReadable(path string, uid int) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IROTH == 0 && int(stat.Uid) != uid {
		return fmt.Errorf("user %d cannot read %s: give it mode 0644", uid, path)
	}
	return nil
}

func (j jail) command() *exec.Cmd {
	user := strconv.Itoa(j.spec.UID)
	largestFile := max(j.spec.DiskMiB, j.spec.MemoryMiB) << 20
	cmd := exec.Command(j.jailer.Path,
		"--id", j.spec.ID,
		"--exec-file", j.firecracker.Path,
		"--uid", user, "--gid", user,
		"--chroot-base-dir", filepath.Join(process.Dir(j.spec), "jail"),
		"--netns", j.spec.Netns,
		"--resource-limit", fmt.Sprintf("fsize=%d", largestFile),
		"--",
		"--api-sock", jailSocket,
		"--log-path", jailLog,
		"--level", "Warn",
	)
	// The jailer's --new-pid-ns would fork. This way Firecracker is the very
	// process that was started, in the cgroup that it was started in.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	return cmd
}

// enter calls start on a thread that has the jail's mounts, and then ends the thread.
func (j jail) enter(start func() error) error {
	return isolate.OnThread(func() error {
		if err := j.mount(); err != nil {
			return fmt.Errorf("furnish the jail: %w", err)
		}
		return start()
	})
}

func (j jail) mount() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	// The jail holds a program and device nodes, even on a noexec or nodev file system.
	if err := bind(j.root(), j.root(), 0); err != nil {
		return err
	}
	const dataOnly = unix.MS_NODEV | unix.MS_NOEXEC
	for inside, source := range j.shared {
		if err := bind(source, j.root()+inside, dataOnly|unix.MS_RDONLY); err != nil {
			return err
		}
	}
	if err := mountScratch(j.root(), j.spec); err != nil {
		return err
	}
	return bind(process.Disk(j.spec), j.root()+jailDisk, dataOnly)
}

func bind(source, target string, flags uintptr) error {
	err := unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil {
		err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID|flags, "")
	}
	if err != nil {
		return &os.PathError{Op: "bind", Path: source, Err: err}
	}
	return nil
}

// seal takes back what the jailer gave to Firecracker's user, once the API's
// socket exists and before the guest runs. A VMM that its guest takes over can
// then neither fill the host's disk with new files nor plant links.
func (j jail) seal() error {
	for _, path := range []string{"", "dev", "dev/net", "run", filepath.Base(j.firecracker.Path)} {
		path = filepath.Join(j.root(), path)
		if err := errors.Join(os.Chown(path, 0, 0), os.Chmod(path, 0o755)); err != nil {
			return err
		}
	}
	return nil
}
