package template

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	initramfsPrefix = "initramfs"
	initramfsFile   = "initramfs.cpio"
)

// machines are the architectures that templates are built for. Go and Debian name them alike.
var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// agentFile is yurt-guest on the host. It is read again only when it has been replaced.
type agentFile struct {
	path string

	mu     sync.Mutex
	stamp  os.FileInfo
	digest [sha256.Size]byte
}

// sum identifies the agent's code.
func (a *agentFile) sum() ([sha256.Size]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	info, err := os.Stat(a.path)
	if err != nil {
		return a.digest, fmt.Errorf("the guest agent is missing; install yurt-guest beside the plugin: %w", err)
	}
	if old := a.stamp; old == nil || !os.SameFile(old, info) || old.Size() != info.Size() || !old.ModTime().Equal(info.ModTime()) {
		program, err := loadAgent(a.path)
		if err != nil {
			return a.digest, err
		}
		a.stamp, a.digest = info, sha256.Sum256(program)
	}
	return a.digest, nil
}

// loadAgent returns the part of the program that runs. The rest, debugging data, would only take up guests' memory.
func loadAgent(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("the guest agent %s is not a Linux program: %w", path, err)
	}
	if program.Machine != machines[runtime.GOARCH] {
		return nil, fmt.Errorf("the guest agent %s is built for %s; build it with GOARCH=%s", path, program.Machine, runtime.GOARCH)
	}
	var end uint64
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			return nil, fmt.Errorf("the guest agent %s is linked dynamically; build it with CGO_ENABLED=0", path)
		}
		end = max(end, segment.Off+segment.Filesz)
	}
	if end > uint64(len(data)) {
		return nil, fmt.Errorf("the guest agent %s is cut short; install it again", path)
	}
	return data[:end], nil
}

// writeInitramfs packs the agent, as /init, with the image's boot modules.
func writeInitramfs(path string, agent []byte, image string) error {
	var archive cpio
	archive.add("dev", unix.S_IFDIR|0o755, 0, nil)
	archive.add("dev/console", unix.S_IFCHR|0o600, unix.Mkdev(5, 1), nil)
	archive.add("init", unix.S_IFREG|0o755, 0, agent)
	dir := strings.TrimPrefix(guest.ModulesDir, "/")
	archive.add(dir, unix.S_IFDIR|0o755, 0, nil)
	modules, err := os.ReadDir(filepath.Join(image, modulesDir))
	if err != nil {
		return err
	}
	for _, module := range modules {
		data, err := os.ReadFile(filepath.Join(image, modulesDir, module.Name()))
		if err != nil {
			return err
		}
		archive.add(dir+"/"+module.Name(), unix.S_IFREG|0o644, 0, data)
	}
	archive.add("TRAILER!!!", 0, 0, nil)
	return writeReadable(path, archive.Bytes())
}

// cpio writes the "newc" format, which the kernel unpacks. It is not compressed, since unpacking would slow the boot.
type cpio struct {
	bytes.Buffer
	inode int
}

func (c *cpio) add(name string, mode int, device uint64, data []byte) {
	c.inode++
	const uid, gid, links, mtime, diskMajor, diskMinor, checksum = 0, 0, 1, 0, 0, 0, 0
	c.WriteString("070701")
	for _, field := range []int{
		c.inode, mode, uid, gid, links, mtime, len(data), diskMajor, diskMinor,
		int(unix.Major(device)), int(unix.Minor(device)), len(name) + 1, checksum,
	} {
		fmt.Fprintf(c, "%08x", field)
	}
	c.writeAligned([]byte(name + "\x00"))
	c.writeAligned(data)
}

func (c *cpio) writeAligned(data []byte) {
	c.Write(data)
	c.Write(make([]byte, -c.Len()&3))
}
