# shellcheck shell=sh
# Installs the programs that E2B's templates count on. It runs as root, before a build's own steps.
# E2B also installs systemd and daemons for SSH, time and NFS, of which a yurt guest needs none.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive
tools="sudo ca-certificates curl git openssh-client iproute2 procps iputils-ping socat less jq fuse3 iptables nftables"

# An image may have had the account already, and so not have got this with it.
if [ ! -e /etc/sudoers.d/user ]; then
	mkdir -p /etc/sudoers.d && (umask 0337 && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user)
fi

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
	echo "The image has no apt, so it gets none of E2B's tools. Install those that you need in a step: $tools"
	exit 0
fi
# shellcheck disable=SC2086 # a list
present=$(dpkg-query -W -f='${Package}=${Status} ' $tools 2>/dev/null)
set --
for tool in $tools; do
	case " $present" in
	*" $tool=hold ok installed "* | *" $tool=install ok installed "*) ;;
	*) set -- "$@" "$tool" ;;
	esac
done
[ $# -gt 0 ] || exit 0

echo "Installing $*"
# One source that fails need not matter. The lists stay, since on E2B a later step can install without an update.
apt-get -q -o Acquire::Retries=1 update
apt-get -qq -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold install --no-install-recommends --no-remove "$@" && exit 0
echo "E2B's tools could not be installed. The policy of the tenant's default pool must allow the image's package mirror."
exit 1
