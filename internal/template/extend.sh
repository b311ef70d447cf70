#!/bin/sh
# Installs packages on a root disk: extend.sh DISK PACKAGE...
# It runs in namespaces of its own, in a directory that has apt.conf and sources.list.
# Packages' scripts find the programs of its subdirectory bin first, if there is one.
set -eu
disk=$1
shift
root=$PWD/root

# Sparse room for the packages, and for their inodes.
truncate --size=+1G "$disk"
resize2fs -f "$disk"
mkdir root
mount -o loop,noinit_itable "$disk" root
mount -t proc proc root/proc
for dir in tmp var/cache/apt var/lib/apt/lists var/log; do
	mkdir -p "discard/$dir"
	mount --bind "discard/$dir" "root/$dir"
done
mkdir -p root/var/cache/apt/archives/partial root/var/lib/apt/lists/partial root/var/log/apt bin
chmod 1777 root/tmp
cp -a bin root/tmp

# The host's apt does the fetching, so none of its settings enters the disk.
cat >>apt.conf <<CONF
Dir "$root";
Dir::Etc::sourcelist "$PWD/sources.list";
Dir::State::status "$root/var/lib/dpkg/status";
Acquire::Languages "none";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
DPkg::Chroot-Directory "$root";
DPkg::Path "/tmp/bin:/usr/sbin:/usr/bin";
DPkg::Use-Pty "false";
CONF
export APT_CONFIG="$PWD/apt.conf" DEBIAN_FRONTEND=noninteractive
apt-get update --error-on=any
apt-get install --yes "$@"
umount --recursive root
