package cluster

import (
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestANodeLoadsThePlatformsOfAllItsReleases(t *testing.T) {
	nodeWith := func(up bool, current, all string) Host {
		attributes := map[string]string{"driver.yurt.vmm": "fc", "driver.yurt.cpu": "x", "driver.yurt.vmm_version": current, "driver.yurt.vmm_versions": all}
		return Host{Up: up, Platform: platformOf(attributes), loads: loadsOf(attributes)}
	}
	hosts := map[string]Host{
		"both": nodeWith(true, "1.16.1", "1.16.1,1.14.0"), "one": nodeWith(true, "1.14.2", "1.14.2"), "down": nodeWith(false, "1.13.0", "1.13.0"),
	}
	for version, want := range map[string]bool{"1.16.0": true, "1.14.9": true, "1.13.0": false, "1.15.0": false} {
		if got := loadableOn(hosts)(snapshot.Info{Machine: snapshot.Machine{VMM: "fc", VMMVersion: version, CPU: "x"}}); got != want {
			t.Errorf("a snapshot of %s is loadable: %t", version, got)
		}
	}
	for platform, want := range map[string][]string{"fc 1.14 on x": nil, "fc 1.16 on x": {"both"}, "": nil} {
		if got, err := CapableNodes(hosts, platform); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s goes to %v, %v; want %v", platform, got, err, want)
		}
	}
}

func TestASnapshotThatIsBootedFromItsDiskNeedsNothingOfItsNode(t *testing.T) {
	info := snapshot.Info{Kind: snapshot.Crash, Machine: snapshot.Machine{VMM: "fc", VMMVersion: "1.14.0", CPU: "x", HostKernel: "6.1.0"}}
	if platform, kernel := NeedsOf(info); platform != "" || kernel != "" {
		t.Errorf("it needs %q and kernel %q", platform, kernel)
	}
}

func TestKernelsAreOrderedByTheirNumbers(t *testing.T) {
	hosts := map[string]Host{
		"a": {Up: true, Kernel: "5.15.0-105-generic"}, "b": {Up: true, Kernel: "6.1.0-9-amd64"}, "c": {Up: true, Kernel: "6.1.0-18-cloud-amd64"},
		"d": {Up: true, Kernel: "6.12.5+deb13-amd64"}, "drained": {Up: true, Closed: true, Kernel: "7.0"}, "old plugin": {Up: true},
	}
	for kernel, want := range map[string][]string{
		"": nil, "5.15.0-91-generic": {"a", "b", "c", "d"}, "6.1.0-18-amd64": {"c", "d"}, "6.2.0": {"d"}, "6.13": nil,
	} {
		if got := PreferredNodes(hosts, nil, kernel); !slices.Equal(got, want) {
			t.Errorf("%q prefers %v, want %v", kernel, got, want)
		}
	}
	if got := PreferredNodes(hosts, []string{"a", "c"}, "6.1.0-18-amd64"); !slices.Equal(got, []string{"c"}) {
		t.Errorf("of two capable nodes, %v are preferred", got)
	}
}
