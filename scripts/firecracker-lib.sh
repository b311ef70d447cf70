# shellcheck shell=bash
# Runs the parts of a script where Firecracker can run: here if the CPU has KVM, and else each in an emulated host that has.
#
# The script defines `run_parts WORK PART...`, which runs as root with KVM. It calls `reenter "$@"` first, then
# `prepare`, puts what its parts need in $work, and calls `run_with_kvm PART...`.

# shellcheck source=scripts/setup-lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/setup-lib.sh"
cd "$ROOT" || exit

readonly script=$ROOT/scripts/${0##*/} time_limit=40m
host_memory=4G
export YURT_TEST_VMM=firecracker YURT_TEST_TEMPLATE=slim YURT_TEST_PATIENCE=${YURT_TEST_PATIENCE:-10m} YURT_TEST_BIN=$ROOT/bin

skip() {
	echo "${script##*/}: SKIPPED: $*"
	exit 0
}

fail() {
	echo "${script##*/}: FAILED: $*" >&2
	exit 1
}

has_kvm() { grep -qwE 'vmx|svm' /proc/cpuinfo && [ -e /dev/kvm ]; }

# reenter ARG... does not return if the script has called itself, as root or in an emulated host.
reenter() {
	case ${1-} in
	--inside) run_parts "${@:2}" ;;
	--emulated) run_emulated "${@:2}" ;;
	*) return 0 ;;
	esac
	exit
}

# prepare ends the script unless Firecracker is installed, and makes the directory $work.
prepare() {
	local program
	[ "$(uname -sm)" = "Linux x86_64" ] || skip "yurt runs sandboxes only on x86-64 Linux, and this is $(uname -sm)"
	for program in firecracker jailer; do
		have $program || skip "$program is not on PATH; it comes with each release at https://github.com/firecracker-microvm/firecracker/releases"
	done
	[ -x bin/yurt-guest ] || fail "bin/yurt-guest is missing: run \`make build\`"
	work=$(mktemp -d /tmp/yurt-firecracker-XXXXXX)
	trap 'rm -rf "$work"' EXIT
	say "Compiling the tests"
	export CGO_ENABLED=0
	go build -o "$work/image" ./scripts/test-firecracker.d
}

run_with_kvm() {
	local mode=--emulated
	! has_kvm || mode=--inside
	scripts/as-root "$script" $mode "$work" "$@"
}

# make_initramfs WORK DISK COMMAND... packs busybox, the modules on DISK and the command to run.
make_initramfs() {
	local work=$1 disk=$2 tree=$1/initramfs applet name settings=()
	shift 2
	mkdir -p "$tree"/{busybox,dev,lib,proc}
	cp /bin/busybox "$tree/busybox/"
	for applet in cp hostname ip ln mkdir modprobe mount reboot sh sleep switch_root; do
		ln -s busybox "$tree/busybox/$applet"
	done
	quietly debugfs -R "rdump /usr/lib/modules \"$tree/lib\"" "$disk"
	install -m 755 scripts/test-firecracker.d/init "$tree/init"
	for name in "${!YURT_TEST_@}"; do
		settings+=("$name=${!name}")
	done
	printf '%q ' env "PATH=$PATH" "${settings[@]}" "$@" >"$tree/command"
	(cd "$tree" && find . | busybox cpio -o -H newc 2>/dev/null >"$work/initramfs.cpio")
}

# share_root SOCKET serves this machine's files to one VM, and ends when that does.
share_root() {
	if [ -x /usr/libexec/virtiofsd ]; then
		exec /usr/libexec/virtiofsd --socket-path="$1" --shared-dir=/ --cache=always --sandbox=none --log-level=error 2>"$1.log"
	fi
	exec /usr/lib/qemu/virtiofsd --socket-path="$1" -o source=/,cache=always,sandbox=chroot,log_level=err 2>"$1.log"
}

# run_emulated WORK PART... gives each part a host of its own, since a host can have only one CPU.
run_emulated() {
	local work=$1 image kernel disk part host hosts=() status=0
	shift
	apt_install qemu-system-x86 busybox-static
	[ -x /usr/lib/qemu/virtiofsd ] || apt_install virtiofsd
	image=$("$work/image" "$ROOT/bin/yurt-guest")
	{ read -r kernel && read -r disk; } <<<"$image"

	say "This CPU has no KVM, so Firecracker runs in emulated hosts. That takes some minutes."
	# shellcheck disable=SC2064 # the value of now
	trap "rm -rf '$work'/*.host" EXIT
	trap 'kill $(jobs -p) 2>/dev/null || true; wait; exit 130' INT TERM
	for part; do
		# A host that shares its core misses Nomad's deadlines.
		if [ ${#hosts[@]} -ge "${YURT_TEST_HOSTS:-$(nproc)}" ]; then
			wait "${hosts[0]}" || status=1
			hosts=("${hosts[@]:1}")
		fi
		mkdir "$work/$part.host"
		run_host "$work/$part.host" "$kernel" "$disk" "$work" "$part" > >(sed -u "s/^/$part: /") &
		hosts+=($!)
	done
	for host in "${hosts[@]}"; do
		wait "$host" || status=1
	done
	return $status
}

# run_host DIR KERNEL DISK WORK PART boots the slim template's kernel on an emulated CPU that has
# AMD's virtualization, with no network.
run_host() {
	local work=$1 kernel=$2 disk=$3 khz
	shift 3
	make_initramfs "$work" "$disk" "$script" --inside "$@"
	truncate -s 16G "$work/scratch.ext4"
	mkfs.ext4 -q -O ^has_journal "$work/scratch.ext4"

	share_root "$work/root.sock" &
	local sharer=$!
	trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
	until [ -S "$work/root.sock" ]; do
		kill -0 "$sharer" 2>/dev/null || fail "virtiofsd did not start: $(cat "$work/root.sock.log")"
		sleep 0.1
	done

	khz=$(awk '/^cpu MHz/ { printf "%d", $4 * 1000; exit }' /proc/cpuinfo)
	# One CPU: with two, the emulated host's kernel can panic. A periodic tick: QEMU can lose an interrupt that
	# comes as a nested guest is entered or left, and if that is a one-shot timer's, the host sleeps for good.
	# No ERMS: with it, memory is copied by an instruction that is emulated a byte at a time.
	# No PCLMULQDQ: it is emulated a bit at a time, which makes AES-GCM slower than it is without.
	timeout --foreground "$time_limit" qemu-system-x86_64 \
		-nodefaults -no-user-config -display none -no-reboot \
		-machine q35,memory-backend=ram -accel tcg -cpu max,-erms,-pclmulqdq -smp 1 \
		-m "$host_memory" -object "memory-backend-memfd,id=ram,size=$host_memory,share=on" \
		-kernel "$kernel" -initrd "$work/initramfs.cpio" \
		-append "console=ttyS0 loglevel=3 panic=-1 no_timer_check tsc=reliable tsc_early_khz=$khz mitigations=off init_on_alloc=0 nohz=off highres=off" \
		-drive "file=$work/scratch.ext4,format=raw,if=virtio,cache=unsafe,discard=unmap" \
		-chardev "socket,id=root,path=$work/root.sock" -device vhost-user-fs-pci,chardev=root,tag=host \
		-serial stdio -serial "file:$work/status" </dev/null &
	wait $! || fail "the emulated host broke down, or ran for more than $time_limit"
	[ "$(tr -d '\r\n' <"$work/status")" = 0 ]
}
