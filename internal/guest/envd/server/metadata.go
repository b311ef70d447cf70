package server

import (
	"fmt"
	"net/http"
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

// readMetadata returns what can be read, which on most virtual file systems is nothing.
func readMetadata(path string) map[string]string {
	size, err := unix.Listxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	names := make([]byte, size)
	if size, err = unix.Listxattr(path, names); err != nil {
		return nil
	}
	metadata, value := map[string]string{}, make([]byte, maxMetadataBytes)
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		if key, ok := strings.CutPrefix(name, metadataAttr); ok {
			if n, err := unix.Getxattr(path, name, value); err == nil {
				metadata[text(key)] = text(string(value[:n]))
			}
		}
	}
	return metadata
}

// replaceMetadata leaves the file with this metadata and no other.
func replaceMetadata(path string, metadata map[string]string) error {
	for key := range readMetadata(path) {
		if err := unix.Removexattr(path, metadataAttr+key); err != nil {
			return fmt.Errorf("removing metadata key %q: %w", key, err)
		}
	}
	for key, value := range metadata {
		if err := unix.Setxattr(path, metadataAttr+key, []byte(value), 0); err != nil {
			return fmt.Errorf("storing metadata key %q: %w", key, err)
		}
	}
	return nil
}
