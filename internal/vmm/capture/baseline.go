//go:build linux

// Package capture keeps a VM's baseline and reads its differences from it, alike for every VMM.
//
// All of it is in files, so that a new process goes on where a dead one stopped. A record names
// the baseline and its generation. A capture writes only files of the next generation, and its
// commit is the one rename that replaces the record.
package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const (
	recordFile    = "baseline.json"
	recordVersion = 1

	// The files of a generation.
	diskFile  = "disk"
	pagesFile = "pages"
	notesFile = "notes"
)

type record struct {
	Version    int    `json:"version"`
	Generation int    `json:"generation"`
	Name       string `json:"name"`
	// Usable is unset if there is no baseline, or if some changes since may have gone unrecorded.
	Usable bool `json:"usable"`
}

type baselineDir string

func dirOf(spec vmm.Spec) baselineDir {
	return baselineDir(filepath.Join(process.Dir(spec), "capture"))
}

func (d baselineDir) path(generation int, file string) string {
	return filepath.Join(string(d), fmt.Sprintf("%d.%s", generation, file))
}

// read makes the directory if need be. A record that cannot be understood costs one whole capture.
func (d baselineDir) read() (record, error) {
	data, err := os.ReadFile(filepath.Join(string(d), recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(string(d), 0o700); errors.Is(err, fs.ErrExist) {
			err = nil
		}
		return record{}, err
	}
	var r record
	if err != nil || json.Unmarshal(data, &r) != nil || r.Version != recordVersion {
		return record{}, err
	}
	return r, nil
}

func (d baselineDir) write(r record) error {
	r.Version = recordVersion
	return atomicfile.WriteVolatileJSON(filepath.Join(string(d), recordFile), r, 0o600)
}

// sweep erases the files that the baseline of a generation does not need. Cleanup gets those that it misses.
func (d baselineDir) sweep(generation int) {
	entries, _ := os.ReadDir(string(d))
	for _, entry := range entries {
		path := filepath.Join(string(d), entry.Name())
		if entry.Name() != recordFile && path != d.path(generation, diskFile) && path != d.path(generation, notesFile) {
			_ = files.Erase(path)
		}
	}
}

// Begin makes the writable disk, which no guest has used yet, part of the baseline that has no name.
func Begin(ctx context.Context, spec vmm.Spec) error {
	d := dirOf(spec)
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	if err := files.Clone(ctx, d.path(0, diskFile), process.Disk(spec), spec.DiskBytes()); err != nil {
		return err
	}
	if err := os.WriteFile(d.path(0, notesFile), nil, 0o600); err != nil {
		return err
	}
	return d.write(record{Usable: true})
}

// UnpackDisk makes the writable disk of a VM that resumes. Forks clone one decrypted copy, which each
// keeps beside its first baseline: after that, the copy would only hold on to blocks that the guest has replaced.
func UnpackDisk(ctx context.Context, spec vmm.Spec, path string, source vmm.Source) error {
	if source.Share == "" {
		return files.Unpack(ctx, path, source.Disk)
	}
	dir := string(dirOf(spec))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	shared := process.SharedPath(dir, source.Share, diskFile)
	if err := process.UnpackShared(ctx, spec, shared, source.Disk); err != nil {
		return err
	}
	return files.Clone(ctx, path, shared, spec.DiskBytes())
}
