package cluster

import (
	"slices"
	"testing"
)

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
