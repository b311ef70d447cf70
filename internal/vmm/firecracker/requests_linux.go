package firecracker

import (
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// request is the body of a call to Firecracker's API, which knows where it goes.
type request interface {
	route() (method, path string)
}

type machineConfig struct {
	VCPUs      int  `json:"vcpu_count"`
	MemoryMiB  int  `json:"mem_size_mib"`
	TrackDirty bool `json:"track_dirty_pages"`
}

func (machineConfig) route() (string, string) { return http.MethodPut, "/machine-config" }

// cpuConfig changes what CPUID tells a guest. A snapshot keeps what its guest was told at boot.
type cpuConfig struct {
	Leaves []cpuidLeaf `json:"cpuid_modifiers"`
}

type cpuidLeaf struct {
	Leaf      string          `json:"leaf"`
	Subleaf   string          `json:"subleaf"`
	Flags     int             `json:"flags"`
	Registers []cpuidRegister `json:"modifiers"`
}

type cpuidRegister struct {
	Name   string `json:"register"`
	Bitmap string `json:"bitmap"`
}

func (cpuConfig) route() (string, string) { return http.MethodPut, "/cpu-config" }

// noNesting hides VMX and SVM. KVM then refuses to turn them on, which keeps a guest out of its code for nested VMs.
var noNesting = cpuConfig{Leaves: []cpuidLeaf{withoutECXBit("0x1", 5), withoutECXBit("0x80000001", 2)}}

func withoutECXBit(leaf string, bit int) cpuidLeaf {
	bitmap := "0b" + strings.Repeat("x", 31-bit) + "0" + strings.Repeat("x", bit)
	return cpuidLeaf{Leaf: leaf, Subleaf: "0x0", Registers: []cpuidRegister{{Name: "ecx", Bitmap: bitmap}}}
}

type bootSource struct {
	Kernel string `json:"kernel_image_path"`
	Initrd string `json:"initrd_path,omitempty"`
	Args   string `json:"boot_args"`
}

func (bootSource) route() (string, string) { return http.MethodPut, "/boot-source" }

// drive is a disk. The guest finds them in the order in which they were added.
type drive struct {
	ID       string `json:"drive_id"`
	Path     string `json:"path_on_host"`
	ReadOnly bool   `json:"is_read_only"`
	Root     bool   `json:"is_root_device"` // required, and false: the initramfs mounts the root
}

func (d drive) route() (string, string) { return http.MethodPut, "/drives/" + d.ID }

// driveRate replaces the limits of a running VM's drive.
type driveRate struct {
	ID      string `json:"drive_id"`
	Limiter struct {
		Bytes tokenBucket `json:"bandwidth"`
		Ops   tokenBucket `json:"ops"`
	} `json:"rate_limiter"`
}

// tokenBucket sets no limit if its size is zero.
type tokenBucket struct {
	Size         int64 `json:"size"`
	RefillMillis int64 `json:"refill_time"`
}

func (d driveRate) route() (string, string) { return http.MethodPatch, "/drives/" + d.ID }

func driveRates(spec vmm.Spec) (requests []request) {
	ids := []string{"disk", "base"}
	for _, d := range spec.Drives() {
		ids = append(ids, d.ID)
	}
	for _, id := range ids {
		rate := driveRate{ID: id}
		rate.Limiter.Bytes, rate.Limiter.Ops = tokenBucket{spec.DiskRate.BytesPerSecond, 1000}, tokenBucket{spec.DiskRate.OpsPerSecond, 1000}
		requests = append(requests, rate)
	}
	return requests
}

type networkInterface struct {
	ID  string `json:"iface_id"`
	Tap string `json:"host_dev_name"`
	MAC string `json:"guest_mac"`
}

func (n networkInterface) route() (string, string) {
	return http.MethodPut, "/network-interfaces/" + n.ID
}

// balloon is never inflated. Through it the guest reports the memory that it has freed, and Firecracker gives that back to the host.
type balloon struct {
	AmountMiB         int  `json:"amount_mib"`
	DeflateOnOOM      bool `json:"deflate_on_oom"`
	FreePageReporting bool `json:"free_page_reporting"`
}

func (balloon) route() (string, string) { return http.MethodPut, "/balloon" }

type action struct {
	Type string `json:"action_type"`
}

func (action) route() (string, string) { return http.MethodPut, "/actions" }

type vmState struct {
	State string `json:"state"`
}

const (
	statePaused  = "Paused"
	stateResumed = "Resumed"
)

func (vmState) route() (string, string) { return http.MethodPatch, "/vm" }

type createSnapshot struct {
	Type    string `json:"snapshot_type"`
	Devices string `json:"snapshot_path"`
	Memory  string `json:"mem_file_path"`
}

const (
	snapshotFull = "Full"
	snapshotDiff = "Diff"
)

func (createSnapshot) route() (string, string) { return http.MethodPut, "/snapshot/create" }

type loadSnapshot struct {
	Devices    string        `json:"snapshot_path"`
	Memory     memoryBackend `json:"mem_backend"`
	TrackDirty bool          `json:"track_dirty_pages"`
	Resume     bool          `json:"resume_vm"`
}

type memoryBackend struct {
	Type string `json:"backend_type"`
	Path string `json:"backend_path"`
}

func (loadSnapshot) route() (string, string) { return http.MethodPut, "/snapshot/load" }
