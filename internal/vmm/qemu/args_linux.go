package qemu

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const (
	// cpuModel is x86-64-v2, which current Python wheels assume. It leaves out
	// AVX, which programs prefer and emulation makes slower than SSE. Without
	// arat, an idle guest keeps its periodic tick and burns CPU.
	cpuModel = "Nehalem-v1,+arat,+rdrand,+aes,+pclmulqdq"

	codeCacheMiB = 64

	// The descriptors that QEMU inherits.
	monitorFD = 3
	devicesFD = 4
)

func bootArgs(spec vmm.Spec, image vmm.Image) []string {
	args := append(machineArgs(spec),
		"-object", fmt.Sprintf("memory-backend-ram,id=ram,size=%dM", spec.MemoryMiB),
		"-kernel", image.Kernel,
		"-append", kernelArgs()+" "+image.Args,
	)
	if image.Initrd != "" {
		args = append(args, "-initrd", image.Initrd)
	}
	return args
}

func kernelArgs() string {
	// A triple fault is the one way to reboot that always ends QEMU. The checks
	// of timers against each other fail at random on a busy host.
	args := "console=ttyS0 reboot=t panic=-1 no_timer_check tsc=reliable"
	// Emulation does not speculate, and clears pages very slowly.
	args += " mitigations=off init_on_alloc=0"
	// It translates a program anew for each address that it is loaded at.
	args += " norandmaps"
	// The guest reads the host's own TSC. Left to calibrate that against an
	// emulated PIT, about one boot in ten hangs.
	if khz := tscKHz(); khz > 0 {
		args += " tsc_early_khz=" + strconv.Itoa(khz)
	}
	return args
}

func restoreArgs(spec vmm.Spec, memory string) []string {
	return append(machineArgs(spec),
		// A private mapping: clones share each page until they write to it.
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,share=off,mem-path=%s", spec.MemoryMiB, escape(memory)),
		// Saved device state is a migration stream without these two sections.
		"-global", "migration.send-configuration=off",
		"-machine", "suppress-vmdesc=on",
		"-incoming", fmt.Sprintf("fd:%d", devicesFD),
	)
}

// machineArgs describes the hardware, which a restore must repeat exactly.
func machineArgs(spec vmm.Spec) []string {
	rate := fmt.Sprintf(",throttling.bps-total=%d,throttling.iops-total=%d", spec.DiskRate.BytesPerSecond, spec.DiskRate.OpsPerSecond)
	args := []string{
		"-name", spec.ID, "-S", "-no-reboot",
		"-nodefaults", "-no-user-config", "-display", "none",
		"-machine", "microvm,memory-backend=ram,rtc=on,pcie=off,usb=off,mem-merge=off,dump-guest-core=off",
		"-accel", fmt.Sprintf("tcg,tb-size=%d", codeCacheMiB),
		"-cpu", cpuModel,
		"-smp", strconv.Itoa(spec.VCPUs),
		"-m", strconv.Itoa(spec.MemoryMiB),

		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d,server=on,wait=off", monitorFD),
		"-mon", "chardev=monitor,mode=control",
		"-chardev", "stdio,id=console,signal=off",
		"-serial", "chardev:console",

		"-global", "virtio-mmio.force-legacy=false",
		"-drive", "id=base,if=none,format=raw,readonly=on,file.locking=off,file.filename=" + escape(spec.BaseDisk) + rate,
		"-device", "virtio-blk-device,drive=base",
		// The disk dies with the VM, so the guest's flushes protect nothing. It is
		// opened for writing at once, while QEMU is still root.
		"-drive", "id=disk,if=none,format=raw,auto-read-only=off,cache=unsafe,discard=unmap,file.locking=off,file.filename=" + escape(process.Disk(spec)) + rate,
		"-device", "virtio-blk-device,drive=disk",
		"-netdev", "tap,id=net,script=no,downscript=no,vnet_hdr=on,ifname=" + tapnet.Tap,
		"-device", "virtio-net-device,netdev=net,mac=" + guest.MAC,
	}
	for _, drive := range spec.Drives() {
		args = append(args,
			"-drive", "id="+drive.ID+",if=none,format=raw,readonly=on,file.locking=off,file.filename="+escape(drive.Path)+rate,
			"-device", "virtio-blk-device,drive="+drive.ID,
		)
	}
	return args
}

// escape makes text one value in a list of QEMU's options.
func escape(text string) string { return strings.ReplaceAll(text, ",", ",,") }
