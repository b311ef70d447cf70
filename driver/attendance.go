package driver

import (
	"cmp"
	"context"
	"sync"
	"time"
)

const (
	// disownAfter is how long a sandbox may run while the Nomad client is there, and neither starts its task nor waits for it.
	disownAfter = 15 * time.Minute
	// absentAfter is the gap between two fingerprints that shows that the client was away.
	absentAfter = 2 * time.Minute
)

type taskKey struct{ allocID, name string }

// attendance finds the sandboxes that Nomad has lost track of, as when its client died during a start and the
// allocation was stopped meanwhile. A client always has a call open for a task that it knows to be running.
type attendance struct {
	mu         sync.Mutex
	calls      map[taskKey]int
	unattended map[taskKey]time.Time
	lastCheck  time.Time
}

// attend notes a call of Nomad's, until leave.
func (a *attendance) attend(task taskKey) (leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.calls == nil {
		a.calls = map[taskKey]int{}
	}
	a.calls[task]++
	delete(a.unattended, task)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.calls[task]--; a.calls[task] == 0 {
			delete(a.calls, task)
		}
	}
}

// findLost is called whenever the client shows itself. It returns those of the live tasks that it has long ignored.
func (a *attendance) findLost(live []taskKey) (lost []taskKey) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before, now := a.unattended, time.Now()
	if now.Sub(a.lastCheck) > absentAfter {
		before = nil
	}
	a.unattended, a.lastCheck = map[taskKey]time.Time{}, now
	for _, task := range live {
		if a.calls[task] > 0 {
			continue
		}
		since := cmp.Or(before[task], now)
		if a.unattended[task] = since; now.Sub(since) >= disownAfter {
			lost = append(lost, task)
		}
	}
	return lost
}

// disownLost ends the sandboxes that Nomad has lost track of. Their files go with their allocations' directories.
func (d *Driver) disownLost(ctx context.Context) {
	n, err := d.services.openNode()
	if err != nil {
		return
	}
	sandboxes, _ := n.List(ctx) // it cannot fail
	var live []taskKey
	for _, s := range sandboxes {
		live = append(live, taskKey{s.AllocID, s.Task})
	}
	d.mu.Lock()
	unreadable := len(d.unreadable) > 0 // a newer plugin may come back for them
	d.mu.Unlock()
	for _, task := range d.attendance.findLost(live) {
		if !unreadable {
			n.Disown(task.allocID, task.name, "Nomad has not asked for its task in "+disownAfter.String())
		}
	}
}
