package image

import (
	"bytes"
	"encoding/binary"
	"os"
)

// padInodeBitmaps sets the bits past each group's last inode. The ext4 writer leaves them clear, and e2fsck calls that damage.
func padInodeBitmaps(disk *os.File) error {
	const (
		blockSize, descriptorSize     = 4096, 32
		inodeCountAt, inodesInGroupAt = 1024 + 0x00, 1024 + 0x28 // in the superblock
		inodeBitmapAt                 = 0x04                     // in a group's descriptor
	)
	var failure error
	number := func(at int64) int64 {
		var field [4]byte
		if failure == nil {
			_, failure = disk.ReadAt(field[:], at)
		}
		return int64(binary.LittleEndian.Uint32(field[:]))
	}
	inodes, perGroup := number(inodeCountAt), number(inodesInGroupAt)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-perGroup/8))
	for group := int64(0); group*perGroup < inodes && failure == nil; group++ {
		if bitmap := number(blockSize + group*descriptorSize + inodeBitmapAt); failure == nil {
			_, failure = disk.WriteAt(padding, bitmap*blockSize+perGroup/8)
		}
	}
	return failure
}
