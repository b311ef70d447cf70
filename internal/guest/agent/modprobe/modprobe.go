// Package modprobe loads the modules that the kernel asks for, in a guest whose image has no modules, and perhaps no modprobe.
package modprobe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Load loads the modules in dir that have a name or alias, after those that they need.
func Load(dir, name string) error {
	files, err := Resolve(os.DirFS(dir), name)
	if err != nil {
		return err
	}
	for _, file := range files {
		module, err := os.Open(path.Join(dir, file))
		if err != nil {
			return err
		}
		err = unix.FinitModule(int(module.Fd()), "", unix.MODULE_INIT_COMPRESSED_FILE)
		_ = module.Close()
		// An alias may also name a module for hardware that the guest lacks.
		if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// Resolve lists the files to load for a name, in order. It reads the indexes that depmod writes.
func Resolve(tree fs.FS, name string) (files []string, _ error) {
	aliases, aliasErr := fs.ReadFile(tree, "modules.alias")
	dependencies, depErr := fs.ReadFile(tree, "modules.dep")
	if err := errors.Join(aliasErr, depErr); err != nil {
		return nil, err
	}
	wanted := []string{normal(name)}
	for line := range strings.Lines(string(aliases)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "alias" {
			if matches, _ := path.Match(fields[1], name); matches || normal(fields[1]) == wanted[0] {
				wanted = append(wanted, normal(fields[2]))
			}
		}
	}
	for line := range strings.Lines(string(dependencies)) {
		file, needs, _ := strings.Cut(line, ":")
		if module, _, _ := strings.Cut(path.Base(file), ".ko"); slices.Contains(wanted, normal(module)) {
			order := strings.Fields(needs)
			slices.Reverse(order)
			files = append(append(files, order...), file)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("the kernel has no module %s", name)
	}
	return files, nil
}

// normal is the form in which names compare, since the kernel makes no difference between - and _.
func normal(name string) string { return strings.ReplaceAll(name, "-", "_") }
