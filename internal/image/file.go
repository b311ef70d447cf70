package image

import (
	"archive/tar"
	"encoding/binary"
	"maps"
	"math"
	"strings"
	"time"
)

const (
	xattrRecord = "SCHILY.xattr."
	// The ext4 writer has one block for a file's attributes, and keeps only so many in the order that Linux needs.
	maxXattrs     = 11
	maxXattrBytes = 3 << 10
)

// file is an inode.
type file struct {
	kind         byte
	opaque       bool
	mode         uint16
	uid, gid     uint32
	major, minor uint32
	modified     time.Time
	target       string
	xattrs       map[string]string // by their PAX keys
	offset, size int64             // in the tree's content
}

func impliedDir() *file { return &file{kind: tar.TypeDir, mode: 0o755} }

func (f *file) isDir() bool { return f.kind == tar.TypeDir }

func newFile(h *tar.Header) (*file, error) {
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return nil, invalid("%.100q has an owner, %d:%d, that Linux cannot have", h.Name, h.Uid, h.Gid)
	}
	f := &file{
		kind: h.Typeflag, mode: uint16(h.Mode & 0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid),
		// The ext4 writer garbles times outside this range.
		modified: time.Unix(min(max(h.ModTime.Unix(), 0), math.MaxInt32), int64(h.ModTime.Nanosecond())),
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		f.kind, f.size = tar.TypeReg, h.Size
	case tar.TypeSymlink:
		if f.target = strings.Clone(h.Linkname); f.target == "" {
			return nil, invalid("the symbolic link %.100q has no target", h.Name)
		}
	case tar.TypeChar, tar.TypeBlock:
		if min(h.Devmajor, h.Devminor) < 0 || h.Devmajor >= 1<<12 || h.Devminor >= 1<<20 {
			return nil, invalid("the device %.100q has a number that Linux cannot have", h.Name)
		}
		f.major, f.minor = uint32(h.Devmajor), uint32(h.Devminor)
	case tar.TypeDir, tar.TypeFifo:
	default:
		return nil, invalid("%.100q is of a type, %q, that is no file, directory, link or device", h.Name, h.Typeflag)
	}
	return f, f.takeXattrs(h)
}

func (f *file) takeXattrs(h *tar.Header) error {
	size := 0
	for key, value := range h.PAXRecords {
		name, isXattr := strings.CutPrefix(key, xattrRecord)
		if !isXattr || !f.keeps(name) {
			continue
		}
		if strings.HasPrefix(name, "system.") {
			var ok bool
			if value, ok = storedACL(value); !ok {
				return invalid("the access control list of %.100q is not valid", h.Name)
			}
		}
		if size += len(name) + len(value); len(name) > maxName || size > maxXattrBytes || len(f.xattrs) == maxXattrs {
			return invalid("%.100q may have %d extended attributes, of %d bytes together; remove some", h.Name, maxXattrs, maxXattrBytes)
		}
		if f.xattrs == nil {
			f.xattrs = map[string]string{}
		}
		f.xattrs[strings.Clone(key)] = strings.Clone(value)
	}
	return nil
}

// keeps leaves out what Linux would not store, what would steer overlayfs, and the label of the machine that built the image.
func (f *file) keeps(xattr string) bool {
	space, name, _ := strings.Cut(xattr, ".")
	switch space {
	case "user":
		return name != "" && (f.kind == tar.TypeReg || f.isDir())
	case "trusted":
		return name != "" && !strings.HasPrefix(name, "overlay.")
	case "security":
		return name != "" && name != "selinux"
	case "system":
		return name == "posix_acl_access" && f.kind != tar.TypeSymlink || name == "posix_acl_default" && f.isDir()
	}
	return false
}

// storedACL turns a list as getxattr gives it into ext4's form, where only named users and groups have an id.
func storedACL(acl string) (stored string, ok bool) {
	const namedUser, namedGroup = 0x02, 0x08
	rest, ok := strings.CutPrefix(acl, "\x02\x00\x00\x00")
	if !ok || len(rest)%8 != 0 {
		return "", false
	}
	out := binary.LittleEndian.AppendUint32(nil, 1)
	for ; rest != ""; rest = rest[8:] {
		if out = append(out, rest[:4]...); rest[0] == namedUser || rest[0] == namedGroup {
			out = append(out, rest[4:8]...)
		}
	}
	return string(out), true
}

// metadataSize is about what the file keeps in memory beyond its fixed part.
func (f *file) metadataSize() int64 {
	const perXattr = 256
	size := len(f.target)
	for key, value := range f.xattrs {
		size += perXattr + len(key) + len(value)
	}
	return int64(size)
}

func (f *file) header(name string) *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: f.kind, Name: name, Linkname: f.target, Size: f.size,
		Mode: int64(f.mode), Uid: int(f.uid), Gid: int(f.gid), ModTime: f.modified,
		Devmajor: int64(f.major), Devminor: int64(f.minor), PAXRecords: f.xattrs,
	}
	if f.opaque {
		h.PAXRecords = map[string]string{xattrRecord + "trusted.overlay.opaque": "y"}
		maps.Copy(h.PAXRecords, f.xattrs)
	}
	return h
}
