package firecracker

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// HostAdvice says, by topic, where a host departs from Firecracker's advice for production. root is its file system.
func HostAdvice(root fs.FS) map[string]string {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name)
		return strings.TrimSpace(string(text))
	}
	on := func(name string) bool { return read(name) == "1" || read(name) == "Y" }
	advice := map[string]string{}
	if on("sys/devices/system/cpu/smt/active") {
		advice["smt"] = "SMT is on, so guests that share a core can spy on each other; boot with nosmt"
	}
	if on("sys/kernel/mm/ksm/run") {
		advice["ksm"] = "KSM is on, which can reveal what memory holds; write 2 to /sys/kernel/mm/ksm/run"
	}
	if strings.Contains(read("proc/swaps"), "\n") {
		advice["swap"] = "swap is on, so the plugin's keys and secrets can reach a disk; run swapoff -a, or encrypt it"
	}
	if on("sys/module/kvm_intel/parameters/nested") || on("sys/module/kvm_amd/parameters/nested") {
		advice["nested"] = "KVM allows nested VMs, which a guest from an older snapshot can still use; load kvm_intel or kvm_amd with nested=0"
	}
	var open []string
	flaws, _ := fs.Glob(root, "sys/devices/system/cpu/vulnerabilities/*")
	for _, flaw := range flaws {
		if strings.HasPrefix(strings.TrimPrefix(read(flaw), "KVM: "), "Vulnerable") {
			open = append(open, path.Base(flaw))
		}
	}
	if open != nil {
		advice["cpu"] = "its CPU is vulnerable to " + strings.Join(open, ", ") + "; update the microcode and the kernel, and leave their mitigations on"
	}
	const defaultTimerPeriod = 200
	if period, err := strconv.Atoi(read("sys/module/kvm/parameters/min_timer_period_us")); err == nil && period <= defaultTimerPeriod {
		advice["timer"] = "a guest's timer can keep a kvm-pit thread busy outside the VM's CPU limit; load kvm with a min_timer_period_us above 200, such as 500"
	}
	if strings.HasPrefix(read("proc/sys/kernel/osrelease"), "6.1.") &&
		read("sys/module/kvm/parameters/nx_huge_pages") != "never" && !strings.Contains(read("proc/mounts"), "favordynmods") {
		advice["starts"] = "Linux 6.1 is slow to make each VM; mount the cgroups with favordynmods, or load kvm with nx_huge_pages=never if its CPU is not affected by iTLB multihit"
	}
	if !strings.Contains(read("proc/misc"), "userfaultfd") && !on("proc/sys/vm/unprivileged_userfaultfd") {
		advice["userfaultfd"] = "it has no /dev/userfaultfd, so no snapshot can resume there; use Linux 6.1 or later, or set vm.unprivileged_userfaultfd=1"
	}
	return advice
}
