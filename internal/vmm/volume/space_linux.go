package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// XFS cannot know that the file system under its image is full. It would accept a write, fail to store it later,
// and drop it. So XFS is left only blocks that are really allocated in the image. All its others belong to one
// file, the balloon, which is never written and so takes no space.
const balloonFile = ".balloon"

// step is the least by which a balloon is changed.
const step = 1 << 20

// Space is the room for a directory's files, in bytes.
type Space struct {
	// Ready can be written now.
	Ready int64
	// Free is Ready, and what Provide could add to it.
	Free int64
}

// Usage returns the bytes that are free on the file system of path, and its size.
func Usage(path string) (free, size int64, _ error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize, nil
}

// Volume is a directory that Ensure was called on, whether or not that mounted an image.
type Volume struct {
	dir     string
	inImage bool
	// leave is how much of the file system under the image is kept for other files.
	leave int64
	// backed is the state of the image and the balloon when they were last found to agree.
	backed [2]int64
}

// Open returns the volume at dir. Its image will not take the last leave bytes of the file system under it.
func Open(dir string, leave int64) *Volume {
	return &Volume{dir: dir, inImage: loopOf(dir).serves(imageOf(dir)), leave: leave}
}

// Space may be called during Provide.
func (v *Volume) Space() (Space, error) {
	inside, _, err := Usage(v.dir)
	if err != nil || !v.inImage {
		return Space{Ready: inside, Free: inside}, err
	}
	var image, balloon unix.Stat_t
	_ = unix.Stat(filepath.Join(v.dir, balloonFile), &balloon) // a new image has none
	outside, _, err := Usage(filepath.Dir(v.dir))
	if err = errors.Join(err, unix.Stat(imageOf(v.dir), &image)); err != nil {
		return Space{}, err
	}
	// Blocks that XFS has freed are punched out of the image, and have to be allocated again.
	owed := max(0, image.Size-balloon.Size-image.Blocks*512)
	free := max(0, inside-owed, inside+min(balloon.Size, outside-owed-v.leave))
	return Space{Ready: min(inside, free), Free: free}, nil
}

// Provide makes about want bytes ready, or as many as are free, and gives back what is far beyond that.
// Only one caller on the host may be in it.
func (v *Volume) Provide(want int64) error {
	if !v.inImage {
		return nil
	}
	// While this is open, the image cannot be unmounted.
	dir, err := os.OpenRoot(v.dir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if !loopOf(v.dir).serves(imageOf(v.dir)) {
		return fmt.Errorf("%s is no longer mounted", imageOf(v.dir))
	}
	balloon, err := dir.OpenFile(balloonFile, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = balloon.Close() }()
	if err := v.resize(balloon, want); err != nil {
		return fmt.Errorf("resize %s: %w", balloon.Name(), err)
	}
	if err := v.back(balloon); err != nil {
		return fmt.Errorf("allocate %s: %w", imageOf(v.dir), err)
	}
	return nil
}

func (v *Volume) resize(balloon *os.File, want int64) error {
	space, err := v.Space()
	inside, _, usageErr := Usage(v.dir)
	info, statErr := balloon.Stat()
	if err = errors.Join(err, usageErr, statErr); err != nil {
		return err
	}
	// Anywhere between least and most the balloon stays as it is, so that not every write resizes it.
	least, most := min(want, space.Free), min(2*want, space.Free)
	target := max(min(want+want/4, space.Free), step)
	change := (inside - target) / step * step
	switch {
	case inside < least && change < 0:
		return balloon.Truncate(max(0, info.Size()+change))
	case inside > most && change > 0:
		if err := unix.Fallocate(int(balloon.Fd()), 0, info.Size(), change); err != nil {
			return errors.Join(err, balloon.Truncate(info.Size()))
		}
	}
	return nil
}

// back allocates all of the image but the balloon's blocks, and punches those out.
func (v *Volume) back(balloon *os.File) error {
	image, err := os.OpenFile(imageOf(v.dir), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	var ofImage, ofBalloon unix.Stat_t
	if err := errors.Join(unix.Fstat(int(image.Fd()), &ofImage), unix.Fstat(int(balloon.Fd()), &ofBalloon)); err != nil {
		return err
	}
	state := [2]int64{ofImage.Blocks, ofBalloon.Size}
	if state == v.backed {
		return nil
	}
	_, withheld, err := files.Allocated(balloon)
	if err != nil {
		return err
	}
	allocated, _, err := files.Allocated(image)
	if err == nil {
		needed := files.Subtract([]files.Span{{End: ofImage.Size}}, withheld)
		surplus := files.Subtract(allocated, needed)
		// Sync first, or a power cut could give these blocks back to the files that had them.
		if len(surplus) > 0 {
			err = balloon.Sync()
		}
		if err == nil {
			err = errors.Join(
				fallocate(image, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, surplus),
				fallocate(image, 0, files.Subtract(needed, allocated)),
			)
		}
	}
	// Some file systems cannot allocate ahead. The balloon still keeps XFS to what they have free.
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	v.backed = state
	return nil
}

func fallocate(file *os.File, mode uint32, spans []files.Span) error {
	for _, s := range spans {
		if err := unix.Fallocate(int(file.Fd()), mode, s.Start, s.End-s.Start); err != nil {
			return os.NewSyscallError("fallocate", err)
		}
	}
	return nil
}
