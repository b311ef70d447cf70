//go:build linux

package dev

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// RunningDir has a file for each stack that is ready. The stack holds a lock on it, so a crash leaves no false claim.
const RunningDir = runtimeDir + "/running"

const announcementVersion = 1

type announcement struct {
	Version int               `json:"version"`
	DataDir string            `json:"data_dir"`
	Vars    map[string]string `json:"vars"`
}

// announce lets root, and the user who ran sudo, find a stack's variables until withdraw is called.
func announce(registry, dataDir string, vars map[string]string) (withdraw func() error, err error) {
	if err := os.MkdirAll(registry, 0o755); err != nil {
		return nil, err
	}
	// Whatever root's umask, that user has to get through both directories.
	if err := errors.Join(os.Chmod(filepath.Dir(registry), 0o755), os.Chmod(registry, 0o755)); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(registry, ".new")
	if err != nil {
		return nil, err
	}
	path := announcementPath(registry, dataDir)
	err = errors.Join(
		json.NewEncoder(file).Encode(announcement{announcementVersion, dataDir, vars}),
		file.Chown(invokingUser(), -1),
		unix.Flock(int(file.Fd()), unix.LOCK_EX))
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(file.Name()), file.Close())
	}
	return func() error { return errors.Join(os.Remove(path), file.Close()) }, nil
}

func announcementPath(registry, dataDir string) string {
	return filepath.Join(registry, shortName(dataDir)+".json")
}

// Find returns the variables of the stack that runs on dataDir. With no dataDir
// it takes the stack on the default directory, or else the only one.
func Find(dataDir string) (map[string]string, error) { return find(RunningDir, dataDir) }

func find(registry, dataDir string) (map[string]string, error) {
	paths, where := []string{announcementPath(registry, canonical(dataDir))}, " on "+dataDir
	if dataDir == "" {
		paths, _ = filepath.Glob(filepath.Join(registry, "*.json"))
		where = ""
	}
	var dirs []string
	var vars map[string]string
	failure := fmt.Errorf("no yurt dev is ready%s; start one with `sudo yurt dev`, and wait until it says so", where)
	for _, path := range paths {
		found, err := readAnnouncement(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, fs.ErrPermission):
			failure = errors.New("yurt dev was started by another user, so its tokens are not yours to read; try `sudo yurt env`")
		case err != nil:
			failure = err
		case found.DataDir == canonical(DefaultDataDir):
			return found.Vars, nil
		default:
			dirs, vars = append(dirs, found.DataDir), found.Vars
		}
	}
	switch len(dirs) {
	case 0:
		return nil, failure
	case 1:
		return vars, nil
	}
	return nil, fmt.Errorf("yurt dev is running more than once; choose with --data-dir among:\n  %s", strings.Join(dirs, "\n  "))
}

func readAnnouncement(path string) (announcement, error) {
	var found announcement
	file, err := os.Open(path)
	if err != nil {
		return found, err
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
		return found, fs.ErrNotExist
	}
	if err := json.NewDecoder(file).Decode(&found); err != nil {
		return found, fmt.Errorf("reading %s: %w", path, err)
	}
	if found.Version != announcementVersion {
		return found, errors.New("the running yurt dev is another release of yurt; use its own `yurt env`")
	}
	return found, nil
}
