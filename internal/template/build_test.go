package template

import (
	"context"
	"os"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestABuildsSnapshotIsItsOwnersAlone(t *testing.T) {
	s := storeWithImage(t)
	s.vmm, s.snapshots.release = probed{}, nil
	agentSum, err := s.agent.sum()
	check(t, err)
	kernel, err := s.images.use(imageEntry("slim"))
	check(t, err)
	owners, room := map[string]string{}, roomOf(1)
	room.Connect = func(context.Context, *tapnet.Namespace, policy.Policy) (Uplink, error) { return unplugged{}, nil }
	for _, build := range []Build{
		{Owner: "a", RootID: "1"},
		{Owner: "a", RootID: "2"},
		{Owner: "a", RootID: "1", TopID: "1", Top: "/top"},
		{Owner: "a", RootID: "1", Settings: guest.Settings{Env: map[string]string{"A": "1"}}},
		{Owner: "a", RootID: "1", Network: Network{Policy: policy.Policy{Allow: []string{"pypi"}}, Via: "one pool"}},
		{Owner: "a", RootID: "1", Network: Network{Policy: policy.Policy{Allow: []string{"pypi"}}, Via: "another"}},
		{Owner: "a", RootID: "1", Network: Network{Policy: policy.Policy{Allow: []string{"npm"}}, Via: "another"}},
		{Owner: "a-b", RootID: "1"},
	} {
		key := snapshotEntry(ownerPrefix(build.Owner), kernel, s.presentModules(kernel, build), build, agentSum, vmm.Info{}, shape)
		made, err := s.snapshots.ensure(t.Context(), key, func() {}, nothing)
		check(t, err)
		found, err := s.SnapshotOf(t.Context(), build, shape, room, nil)
		if err != nil || found.Dir != made.dir || found.TopDisk != build.Top || owners[found.Dir] != "" || !entryPattern.MatchString(key) {
			t.Errorf("%+v: got %+v, %v", build, found, err)
		}
		if s.Outdated(t.Context(), found, shape) {
			t.Errorf("%+v is outdated at once", build)
		}
		owners[found.Dir] = build.Owner
	}
	check(t, s.Drop("a"))
	for dir, owner := range owners {
		if _, err := os.Stat(dir); (err == nil) == (owner == "a") {
			t.Errorf("after a's were dropped, a snapshot of %s gives %v", owner, err)
		}
	}
}
