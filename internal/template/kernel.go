package template

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// bootModules are what the agent needs to mount the root disk, which has all the others, to reach the host, and to give it freed memory.
var bootModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "virtio_balloon", "ext4", "overlay"}

// extractKernel copies the tree's kernel and its boot modules to out, uncompressed, which is how VMMs take them.
func extractKernel(root, out string) error {
	releases, err := os.ReadDir(filepath.Join(root, "usr/lib/modules"))
	if err != nil {
		return err
	}
	if len(releases) != 1 {
		return fmt.Errorf("found %d kernels, and expected one", len(releases))
	}
	release := releases[0].Name()
	packed, err := os.ReadFile(filepath.Join(root, "boot", "vmlinuz-"+release))
	if err != nil {
		return err
	}
	kernel, err := unpackKernel(packed)
	if err != nil {
		return err
	}
	if err := writeReadable(filepath.Join(out, kernelFile), kernel); err != nil {
		return err
	}
	return copyModules(os.DirFS(filepath.Join(root, "usr/lib/modules", release)), filepath.Join(out, modulesDir))
}

// unpackKernel returns the ELF file inside an x86 bzImage, or a plain arm64 Image.
func unpackKernel(image []byte) ([]byte, error) {
	const headerSize = 0x250
	if len(image) < headerSize {
		return nil, errors.New("the kernel image is cut short")
	}
	field := func(offset int) int { return int(binary.LittleEndian.Uint32(image[offset:])) }
	var start, length int
	switch {
	case string(image[0x38:0x3c]) == "ARM\x64":
		return image, nil
	case string(image[0x202:0x206]) == "HdrS": // the x86 boot protocol; the payload ends with its unpacked size
		const sector = 512
		start, length = (int(image[0x1f1])+1)*sector+field(0x248), field(0x24c)-4
	case string(image[4:8]) == "zimg": // an EFI program that unpacks an arm64 Image
		start, length = field(8), field(12)
	default:
		return decompress(image)
	}
	if length < 0 || start+length > len(image) {
		return nil, errors.New("the kernel image is cut short")
	}
	return decompress(image[start : start+length])
}

func decompress(data []byte) ([]byte, error) {
	var reader io.Reader
	var err error
	switch {
	case bytes.HasPrefix(data, []byte("\x7fELF")):
		return data, nil
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		reader, err = gzip.NewReader(bytes.NewReader(data))
	case bytes.HasPrefix(data, []byte("\xfd7zXZ")):
		reader, err = xz.ReaderConfig{SingleStream: true}.NewReader(bytes.NewReader(data))
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		reader, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1)) // no goroutine, so nothing to close
	default:
		err = errors.New("unknown compression")
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// copyModules writes the boot modules under names that sort in the order of loading.
func copyModules(tree fs.FS, out string) error {
	files, err := moduleOrder(tree, bootModules)
	if err != nil {
		return err
	}
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	for i, file := range files {
		data, err := fs.ReadFile(tree, file)
		if err == nil {
			data, err = decompress(data)
		}
		if err != nil {
			return fmt.Errorf("module %s: %w", file, err)
		}
		if err := writeReadable(filepath.Join(out, fmt.Sprintf("%02d-%s.ko", i, moduleName(file))), data); err != nil {
			return err
		}
	}
	return nil
}

// moduleOrder lists the files of the wanted modules, each after those that it needs. Built-in modules have none.
func moduleOrder(tree fs.FS, wanted []string) ([]string, error) {
	needs := map[string][]string{}
	for _, index := range []string{"modules.builtin", "modules.dep"} {
		text, err := fs.ReadFile(tree, index)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			file, dependencies, loadable := strings.Cut(strings.TrimSpace(line), ":")
			needs[moduleName(file)] = nil
			if loadable {
				needs[moduleName(file)] = append([]string{file}, strings.Fields(dependencies)...)
			}
		}
	}
	var order []string
	for _, name := range wanted {
		files, ok := needs[name]
		if !ok {
			return nil, fmt.Errorf("the kernel has no module %s", name)
		}
		for _, file := range slices.Backward(files) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order, nil
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}
