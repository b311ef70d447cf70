package agent

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

const dataOnly = unix.MS_NOSUID | unix.MS_NODEV

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := control.MakeDir(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("%s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// optionalDisks names the devices of the template's top disk and of the kernel's modules. A guest may lack either.
func optionalDisks() (top, modules string) {
	devices, _ := filepath.Glob("/dev/vd[cd]") // it fails only for a malformed pattern
	if last := len(devices) - 1; os.Getenv(guest.ModulesVariable) != "" && last >= 0 {
		devices, modules = devices[:last], devices[last]
	}
	if len(devices) > 0 {
		top = devices[0]
	}
	return top, modules
}

// mountRoot lays the writable disk over the template's, and makes the result the root. It leaves the layers open in system.
func mountRoot(system *control.System) error {
	unix.Umask(0o022)
	if err := mountAll(mount{"devtmpfs", "/dev", "devtmpfs", 0, ""}); err != nil {
		return err
	}
	if err := repairDisk("/dev/vdb"); err != nil {
		return err
	}
	err := mountAll(
		mount{"/dev/vda", "/base", "ext4", unix.MS_RDONLY, ""},
		// Zeroing the inode tables would keep an idle guest busy, and fill its sparse disk.
		mount{"/dev/vdb", "/disk", "ext4", unix.MS_NOATIME, "noinit_itable"},
	)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/disk/upper", 0o755), os.MkdirAll("/disk/work", 0o755)); err != nil {
		return err
	}
	lower, changes := "/base", []string{"/disk/upper"}
	if top, _ := optionalDisks(); top != "" {
		if err := mountAll(mount{top, "/top", "ext4", unix.MS_RDONLY, ""}); err != nil {
			return err
		}
		lower, changes = "/top:/base", append(changes, "/top")
	}
	if system.Disk, err = os.Open("/disk"); err != nil {
		return err
	}
	if system.Template, err = os.Open("/base"); err != nil {
		return err
	}
	for _, dir := range changes {
		layer, err := os.Open(dir)
		if err != nil {
			return err
		}
		system.Changes = append(system.Changes, layer)
	}
	system.Own = control.NewOwnFiles(system.Changes)
	// Without redirect_dir, a directory that came with the template could not be renamed.
	layers := "lowerdir=" + lower + ",upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
	if err := mountAll(mount{"overlay", "/root", "overlay", unix.MS_NOATIME, layers}); err != nil {
		return err
	}
	if err := os.Chdir("/root"); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("moving it to /: %w", err)
	}
	return errors.Join(unix.Chroot("."), os.Chdir("/"))
}

func mountSystem() error {
	err := mountAll(
		mount{"proc", "/proc", "proc", dataOnly | unix.MS_NOEXEC, ""},
		mount{"sysfs", "/sys", "sysfs", dataOnly | unix.MS_NOEXEC, ""},
		mount{"cgroup2", cgroupRoot, "cgroup2", dataOnly | unix.MS_NOEXEC, ""},
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", dataOnly, "mode=1777"},
	)
	if err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		// As in a container, /run is on the disk: images keep their servers' directories there.
		control.MakeDir("/run/lock", os.ModeSticky|0o777),
		control.MakeDir("/tmp", os.ModeSticky|0o777),
	)
}

// fsckLeftErrors is e2fsck's least status for a disk that it could not mend. Lower ones say that it did.
const fsckLeftErrors = 4

// repairDisk mends a writable disk that an earlier guest left mounted, if the host has sent the tools for that.
func repairDisk(device string) error {
	if _, err := os.Stat(guest.RepairDir); err != nil {
		return nil
	}
	argv := []string{filepath.Join(guest.RepairDir, guest.RepairProgram), "-f", "-y", device}
	loader := filepath.Join(guest.RepairDir, guest.RepairLoader)
	if _, err := os.Stat(loader); err == nil {
		argv = append([]string{loader, "--library-path", guest.RepairDir}, argv...)
	}
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	exit, exited := errors.AsType[*exec.ExitError](err)
	if mended := exited && exit.Exited() && exit.ExitCode() < fsckLeftErrors; err != nil && !mended {
		return fmt.Errorf("e2fsck: %w: %s", err, output[max(0, len(output)-500):])
	}
	return os.RemoveAll(guest.RepairDir)
}
