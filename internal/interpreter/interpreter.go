// Package interpreter holds the server that E2B's code interpreter SDKs talk to, and what the host must know of it.
// The server is the Python package yurt_interpreter. It runs in the guest, in front of Jupyter kernels.
package interpreter

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"regexp"
)

const (
	// Template is the name that the SDKs ask for.
	Template = "code-interpreter-v1"
	// Port is where they expect the server.
	Port = 49999
	// Program starts the server, in the guest.
	Program = "/usr/bin/yurt-interpreter"
	// MemoryMiB is the least that a sandbox gets unless its creator or its pool chooses.
	MemoryMiB = 1024
)

// e2bImage is the one from which E2B makes its own template.
var e2bImage = regexp.MustCompile(`^(docker\.io/)?e2bdev/code-interpreter(:latest)?$`)

// IsImage reports whether Template stands in for an image. That image's own server would need systemd.
func IsImage(reference string) bool { return e2bImage.MatchString(reference) }

//go:embed yurt_interpreter/*.py yurt_interpreter/*.cjs yurt_interpreter/*.sh
var files embed.FS

func Server() fs.FS {
	server, _ := fs.Sub(files, "yurt_interpreter") // it fails only for a malformed name
	return server
}

// Digest changes whenever a file of the server does.
func Digest() string {
	sum := sha256.New()
	// Reading what is embedded cannot fail.
	entries, _ := fs.ReadDir(Server(), ".")
	for _, entry := range entries {
		content, _ := fs.ReadFile(Server(), entry.Name())
		_, _ = fmt.Fprintf(sum, "%s %x\n", entry.Name(), sha256.Sum256(content))
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
