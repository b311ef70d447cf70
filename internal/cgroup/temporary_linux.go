package cgroup

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/flock"
)

// temporaryPrefix has a character that no VM's id has.
const temporaryPrefix = "temporary_"

// Temporary makes a group that is not meant to outlive this process. If remove is never called, or fails, SweepTemporary makes up for it.
func Temporary(limits Limits) (_ Group, remove func(), _ error) {
	g, err := Named(temporaryPrefix + rand.Text())
	if err == nil {
		err = g.createParent()
	}
	if err != nil {
		return g, nil, err
	}
	lock, err := g.lockParent(unix.LOCK_SH)
	if err != nil {
		return g, nil, err
	}
	if err := g.Create(limits); err != nil {
		return g, nil, errors.Join(err, lock.Close())
	}
	return g, func() { _, _ = g.Remove(), lock.Close() }, nil
}

// SweepTemporary removes the groups that dead processes left. It does nothing while any process of the host uses one.
func SweepTemporary() error {
	h, err := detect()
	if err != nil {
		return err
	}
	lock, err := h.lockParent(unix.LOCK_EX | unix.LOCK_NB)
	if isGone(err) || errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	names, err := lock.Readdirnames(0)
	for _, name := range names {
		if strings.HasPrefix(name, temporaryPrefix) {
			err = errors.Join(err, Group{name: name, hierarchy: h}.Remove())
		}
	}
	return err
}

// lockParent holds a lock until the file is closed, or the process dies.
func (h *hierarchy) lockParent(how int) (*os.File, error) {
	return flock.Open(filepath.Join(h.memory, parent), os.O_RDONLY, how)
}
