package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// UnmountBelow detaches every mount under dir, newest first, and counts them.
func UnmountBelow(dir string) (count int, _ error) {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	table, err := os.ReadFile("/proc/self/mounts")
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		fields := strings.Split(line, " ")
		if len(fields) < 2 {
			continue
		}
		point := unescape.Replace(fields[1])
		if !strings.HasPrefix(point, dir+"/") {
			continue
		}
		if failure := unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); failure != nil {
			err = errors.Join(err, &fs.PathError{Op: "unmount", Path: point, Err: failure})
		} else {
			count++
		}
	}
	return count, err
}
