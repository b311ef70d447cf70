#!/bin/sh
# Installs the interpreter's libraries on a root disk: interpreter.sh DISK PACKAGE...
# It runs where extend.sh does, in a directory that also has that script and wheels.txt.
set -eu
disk=$1

# Each package would compile its own bytecode, on one CPU. It is compiled below, on all.
mkdir bin
ln -s /usr/bin/true bin/py3compile
for tests in pandas/tests 'networkx/*/tests' 'scipy/*/tests' 'skimage/*/tests' 'sklearn/*/tests' 'sympy/*/tests' xarray/tests; do
	echo "DPkg::Options:: \"--path-exclude=/usr/lib/python3/dist-packages/$tests/*\";"
done >>apt.conf
truncate --size=+512M "$disk" # for the wheels
sh extend.sh "$@"

mount -o loop,noinit_itable "$disk" root
mount -t proc proc root/proc
mkdir -m 1777 tmp
mount --bind tmp root/tmp
install -m 644 wheels.txt tmp

# The host's Python does the fetching, so none of its pip settings enters the disk. It need not have a pip of its own.
version=$(chroot root py3versions --default --version)
pinned='--disable-pip-version-check --no-cache-dir --no-deps --only-binary=:all: --require-hashes'
# shellcheck disable=SC2086
python3 -I "$(echo root/usr/share/python-wheels/pip-*.whl)/pip" download $pinned --python-version "$version" --dest tmp -r wheels.txt
# shellcheck disable=SC2086
chroot root pip install $pinned --no-compile --no-index --find-links /tmp -r /tmp/wheels.txt
wheels=/usr/local/lib/python$version/dist-packages

# Matplotlib takes from the later font what the first one lacks.
as_user() { chroot --userspec=user:user root env HOME=/home/user "$@"; }
as_user mkdir -p /home/user/.config/matplotlib
echo 'font.family: sans-serif, Noto Sans CJK JP' | as_user tee /home/user/.config/matplotlib/matplotlibrc

# An emulated guest would take minutes over these.
chroot root python3 -m compileall -q -j 0 -x '/(tests|debugpy|jedi|typeshed)/' /usr/lib/python3/dist-packages "$wheels"
as_user python3 -c 'import matplotlib.font_manager'
# As in base, so that any user's pip can upgrade them.
chmod -R a+rwX root/usr/local
umount --recursive root
