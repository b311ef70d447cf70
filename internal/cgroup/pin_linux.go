package cgroup

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// pin confines the group to some of the host's processors.
func (g Group) pin(cores string) error {
	var err error
	if g.unified {
		err = enable("+cpuset")
	} else {
		err = g.createCpuset()
	}
	if err != nil {
		return err
	}
	return write(filepath.Join(g.dir(g.cpuset), "cpuset.cpus"), cores)
}

// createCpuset makes a version 1 cpuset. Each level starts with no processors
// and no memory nodes, and must be given the root's. The group's own processors
// are left to the caller, since it may be running.
func (g Group) createCpuset() error {
	if !isMount(g.cpuset, unix.CGROUP_SUPER_MAGIC) {
		return fmt.Errorf("the cpuset controller is not mounted at %s", g.cpuset)
	}
	if err := os.MkdirAll(g.dir(g.cpuset), 0o755); err != nil {
		return err
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		all, err := os.ReadFile(filepath.Join(g.cpuset, file))
		if err != nil {
			return err
		}
		for _, dir := range []string{filepath.Join(g.cpuset, parent), g.dir(g.cpuset)} {
			if dir == g.dir(g.cpuset) && file == "cpuset.cpus" {
				continue
			}
			if err := write(filepath.Join(dir, file), string(all)); err != nil {
				return err
			}
		}
	}
	return nil
}
