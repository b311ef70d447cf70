package proc

import "errors"

// Freeze stops every command, and holds back new ones, until thaw has succeeded.
// The processes are not told, and their parents see no stop.
func (r *Runner) Freeze() (thaw func() error, err error) {
	if r.cgroups == nil {
		return nil, errors.New("commands without a cgroup cannot be frozen")
	}
	r.thawed.Lock()
	if err := writeControl(r.cgroups.parent, "cgroup.freeze", "1"); err != nil {
		r.thawed.Unlock()
		return nil, err
	}
	return func() error {
		err := writeControl(r.cgroups.parent, "cgroup.freeze", "0")
		if err == nil {
			r.thawed.Unlock()
		}
		return err
	}, nil
}
