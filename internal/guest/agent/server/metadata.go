package server

import (
	"fmt"
	"net/http"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A file's metadata comes in an upload's headers, and is kept in extended attributes.
const (
	metadataHeader = "x-metadata-"
	metadataAttr   = "user.e2b."
	maxMetadataKey = 255 - len(metadataAttr)
	// ext4 keeps a file's attributes in one block, and would call the disk full if they did not fit.
	maxMetadataBytes = 4000
	bytesPerKey      = 26
)

const (
	aclAttr = "system.posix_acl_access"
	// Like setuid, capabilities were granted to the old content, and any write drops them.
	capabilityAttr = "security.capability"
)

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for name, values := range header {
		key, ok := strings.CutPrefix(strings.ToLower(name), metadataHeader)
		if !ok {
			continue
		}
		if key == "" || len(key) > maxMetadataKey {
			return nil, invalid("a metadata key has 1 to %d bytes, and %q does not", maxMetadataKey, key)
		}
		if strings.ContainsFunc(values[0], func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, invalid("the value of metadata key %q must be printable ASCII", key)
		}
		metadata[key] = values[0]
		size += bytesPerKey + len(key) + len(values[0])
	}
	if size > maxMetadataBytes {
		return nil, invalid("a file's metadata may have %d bytes, counting %d more for each key, and this has %d", maxMetadataBytes, bytesPerKey, size)
	}
	return metadata, nil
}

// readXattrs returns what can be read, which on most virtual file systems is nothing.
func readXattrs(path string) map[string][]byte {
	xattrs := map[string][]byte{}
	names, _ := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(path, buffer) })
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		if value, err := readSized(func(buffer []byte) (int, error) { return unix.Getxattr(path, name, buffer) }); err == nil {
			xattrs[name] = value
		}
	}
	return xattrs
}

// readSized makes a call that, given no buffer, says how large a one it needs.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	return buffer[:max(size, 0)], err
}

func readMetadata(path string) map[string]string {
	metadata := map[string]string{}
	for name, value := range readXattrs(path) {
		if key, ok := strings.CutPrefix(name, metadataAttr); ok {
			metadata[text(key)] = text(string(value))
		}
	}
	return metadata
}

// writeXattrs gives file the attributes of the one that it replaces, which are nil if there is none.
// Metadata, unless it is nil, takes the place of the old set.
func writeXattrs(file *os.File, old map[string][]byte, metadata map[string]string) error {
	fd := int(file.Fd())
	if old != nil && old[aclAttr] == nil {
		_ = unix.Fremovexattr(fd, aclAttr) // there is one only if the directory handed it down
	}
	for name, value := range old {
		if name == capabilityAttr || (metadata != nil && strings.HasPrefix(name, metadataAttr)) {
			_ = unix.Fremovexattr(fd, name) // only a file that was written in place has it
		} else if err := unix.Fsetxattr(fd, name, value, 0); err != nil {
			return fmt.Errorf("keeping the attribute %q: %w", name, err)
		}
	}
	for key, value := range metadata {
		if err := unix.Fsetxattr(fd, metadataAttr+key, []byte(value), 0); err != nil {
			return fmt.Errorf("storing metadata key %q: %w", key, err)
		}
	}
	return nil
}
