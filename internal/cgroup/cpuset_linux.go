package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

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

// Nomad keeps its own tasks off reserved cores with a cpuset, from which it takes each core that a job reserves.
// These groups are outside Nomad's, so they copy that cpuset.

const shareInterval = time.Second

// sharing has the groups that follow Nomad's cpuset, with the cores that each was given last.
var sharing = struct {
	sync.Mutex
	cores   map[Group]string
	running bool
}{cores: map[Group]string{}}

// Share keeps the group on the cores that no job has reserved, until it is removed or this process ends.
// Create does so for a group without Cores; call it for such a group that another process made.
func (g Group) Share() error {
	sharing.Lock()
	defer sharing.Unlock()
	sharing.cores[g] = ""
	if !sharing.running {
		sharing.running = true
		go func() {
			for time.Sleep(shareInterval); followNomad(); {
				time.Sleep(shareInterval)
			}
		}()
	}
	return g.follow(g.sharedCores())
}

func (g Group) stopSharing() {
	sharing.Lock()
	defer sharing.Unlock()
	delete(sharing.cores, g)
}

// followNomad reports whether any group is left to look after.
func followNomad() bool {
	sharing.Lock()
	defer sharing.Unlock()
	read := map[*hierarchy]string{}
	for g := range sharing.cores {
		if _, done := read[g.hierarchy]; !done {
			read[g.hierarchy] = g.sharedCores()
		}
		_ = g.follow(read[g.hierarchy]) // the next round tries again
	}
	sharing.running = len(sharing.cores) > 0
	return sharing.running
}

// sharedCores is empty until Nomad has started a task on the host.
func (h *hierarchy) sharedCores() string {
	text, _ := os.ReadFile(h.nomadShare)
	return strings.TrimSpace(string(text))
}

// follow needs sharing to be locked.
func (g Group) follow(cores string) error {
	if cores == "" || cores == sharing.cores[g] {
		return nil
	}
	if _, err := os.Stat(g.dir(g.memory)); isGone(err) { // another process removed it
		delete(sharing.cores, g)
		return nil
	}
	err := g.pin(cores)
	if err == nil && !g.unified {
		err = g.joinCpuset()
	}
	if err != nil {
		return fmt.Errorf("keep to the cores %q, which no job has reserved: %w", cores, err)
	}
	sharing.cores[g] = cores
	return nil
}

// joinCpuset moves in the members that were started before the group had a version 1 cpuset.
func (g Group) joinCpuset() error {
	procs := filepath.Join(g.dir(g.cpuset), "cgroup.procs")
	joined, err := os.ReadFile(procs)
	if err != nil {
		return err
	}
	members, err := g.members()
	for _, member := range members {
		if pid := strconv.Itoa(member); !strings.Contains("\n"+string(joined), "\n"+pid+"\n") {
			if failure := write(procs, pid); !errors.Is(failure, unix.ESRCH) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
