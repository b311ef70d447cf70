package firecracker

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEachDepartureFromTheAdviceIsNamedAlone(t *testing.T) {
	const flaws = "sys/devices/system/cpu/vulnerabilities/"
	good := map[string]string{
		"sys/devices/system/cpu/smt/active": "0", "sys/kernel/mm/ksm/run": "2", "proc/swaps": "Filename Type",
		"sys/module/kvm_amd/parameters/nested": "0", "sys/module/kvm/parameters/min_timer_period_us": "500",
		flaws + "mds": "Not affected", flaws + "spectre_v2": "Mitigation: Retpolines",
		"proc/sys/kernel/osrelease": "6.12.1", "proc/misc": "257 userfaultfd",
	}
	for _, test := range []struct {
		topic   string
		changes []string
	}{
		{"", nil},
		{"smt", []string{"sys/devices/system/cpu/smt/active=1"}},
		{"ksm", []string{"sys/kernel/mm/ksm/run=1"}},
		{"swap", []string{"proc/swaps=Filename Type\n/swap file"}},
		{"nested", []string{"sys/module/kvm_amd/parameters/nested=1"}},
		{"nested", []string{"sys/module/kvm_intel/parameters/nested=Y"}},
		{"cpu", []string{flaws + "mds=Vulnerable: Clear CPU buffers attempted, no microcode"}},
		{"cpu", []string{flaws + "itlb_multihit=KVM: Vulnerable"}},
		{"timer", []string{"sys/module/kvm/parameters/min_timer_period_us=200"}},
		{"starts", []string{"proc/sys/kernel/osrelease=6.1.0-18"}},
		{"", []string{"proc/sys/kernel/osrelease=6.1.0-18", "proc/mounts=cgroup2 rw,favordynmods"}},
		{"userfaultfd", []string{"proc/misc=232 kvm"}},
		{"", []string{"proc/misc=232 kvm", "proc/sys/vm/unprivileged_userfaultfd=1"}},
	} {
		texts, root := maps.Clone(good), fstest.MapFS{}
		for _, change := range test.changes {
			name, text, _ := strings.Cut(change, "=")
			texts[name] = text
		}
		for name, text := range texts {
			root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		if got := strings.Join(slices.Collect(maps.Keys(HostAdvice(root))), " "); got != test.topic {
			t.Errorf("with %q the advice is on %q, want %q", test.changes, got, test.topic)
		}
	}
}
