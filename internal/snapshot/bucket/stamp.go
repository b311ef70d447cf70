package bucket

import (
	"fmt"
	"io"
	"io/fs"
)

// Stamp takes what Get returned, and gives a text that changes whenever the object is written to. It reads none of the content.
func Stamp(object io.ReadCloser) string {
	switch object := object.(type) {
	case interface{ Stamp() string }:
		return object.Stamp()
	case fs.File:
		if info, err := object.Stat(); err == nil {
			return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
	}
	return ""
}
