# shellcheck shell=bash
# What the set-up scripts share. Whatever apt does not install goes under .cache/,
# and programs are linked into .cache/bin, where make, the tests and `yurt dev` look.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$ROOT/.cache
# System tools are in sbin, which Debian leaves off a user's PATH.
PATH=$CACHE/go/bin:$PATH:$CACHE/bin:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'setup: %s\n' "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		die "'$*' needs root, and there is no sudo: run it as root"
	fi
}

# quietly COMMAND... shows a command's output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1 </dev/null) || die "$* failed:"$'\n'"$output"
}

# apt_install PACKAGE... installs those that are missing.
apt_install() {
	if ! have apt-get; then
		say "This is not Debian or Ubuntu. See that you have the equivalents of: $*"
		return
	fi
	local package missing=()
	for package; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "Installing with apt: ${missing[*]}"
	as_root apt-get -qq update || say "apt-get update failed; trying with the package lists at hand"
	quietly as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
}

# conda_install NAME SPEC... installs packages from conda-forge into .cache/conda/NAME.
conda_install() {
	local prefix=$CACHE/conda/$1
	shift
	[ "$(cat "$prefix/.specs" 2>/dev/null)" != "$*" ] || return 0
	say "Installing from conda-forge into ${prefix#"$ROOT"/}: $*"
	rm -rf "$prefix"
	quietly micromamba create --yes --quiet --override-channels -c conda-forge -p "$prefix" "$@"
	echo "$*" >"$prefix/.specs"
}

# link_tool PATH... puts programs on the PATH of make, the tests and `yurt dev`.
link_tool() {
	mkdir -p "$CACHE/bin"
	ln -sfr "$@" "$CACHE/bin/"
}

# download URL SUMS_URL FILE saves URL as FILE, if it has the SHA-256 that SUMS_URL publishes.
# The list is in the format of sha256sum, or is one bare digest.
download() {
	local url=$1 sums_url=$2 file=$3 sums want got
	say "Downloading $url"
	sums=$(curl -fsSL --retry 2 "$sums_url") || die "cannot download $sums_url"
	want=$(awk -v name="${url##*/}" '(NF == 1 && NR == 1) || $2 == name || $2 == "*" name { print $1; exit }' <<<"$sums")
	[[ $want =~ ^[0-9a-f]{64}$ ]] || die "$sums_url has no checksum for ${url##*/}"
	mkdir -p "$(dirname "$file")"
	curl -fsSL --retry 2 -o "$file.part" "$url" || die "cannot download $url"
	got=$(sha256sum <"$file.part" | cut -d' ' -f1)
	if [ "$got" != "$want" ]; then
		rm -f "$file.part"
		die "$url has checksum $got, but $want is published; nothing was installed"
	fi
	mv "$file.part" "$file"
}
