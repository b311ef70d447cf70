#!/bin/sh
# Turns the Debian tree at $1 into a guest's root. mmdebstrap runs it on the host.
set -eu
root=$1

# The kernel is unpacked and not installed, which would bring tools for an initramfs that yurt makes itself.
mkdir "$root/tmp/kernel"
(
	cd "$root/tmp/kernel"
	export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
	package=$(apt-cache depends "linux-image-cloud-$(chroot "$root" dpkg --print-architecture)" |
		sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
	apt-get -o APT::Sandbox::User=root download "$package"
	dpkg-deb --fsys-tarfile ./*.deb | tar -x --keep-directory-symlink -C "$root"
)
rm -r "$root/tmp/kernel"
chroot "$root" depmod "$(ls "$root/usr/lib/modules")"

chroot "$root" useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
chmod 0440 "$root/etc/sudoers.d/user"

# fusermount looks here for what is mounted. An init system would make the link.
ln -sf ../proc/self/mounts "$root/etc/mtab"

# pip and npm install here, as any user.
if [ -e "$root/usr/bin/npm" ]; then
	mkdir -p "$root/usr/local/lib/node_modules"
fi
for python in "$root"/usr/lib/python3.*; do
	if [ -d "$python" ]; then
		mkdir -p "$root/usr/local/lib/${python##*/}/dist-packages"
	fi
done
chmod -R a+rwX "$root/usr/local"

# E2B's SDKs run every command in a login shell. Debian's profile would start two
# more programs for each, and would overwrite the PATH that the caller gave.
cat >"$root/etc/profile" <<'PROFILE'
if [ "${PS1-}" ] && [ "${BASH-}" ] && [ "$BASH" != /bin/sh ]; then
	. /etc/bash.bashrc
fi
for i in /etc/profile.d/*.sh; do
	if [ -r "$i" ]; then
		. "$i"
	fi
done
unset i
PROFILE
