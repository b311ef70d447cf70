# shellcheck shell=sh
# Gives the account "user" the places that it has on E2B. It runs as root, after a build's own steps.
set -e
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

mkdir -p /home/user /code /usr/local
for file in /etc/skel/.[!.]* /etc/skel/*; do
	own=/home/user/${file##*/}
	if [ -e "$file" ] && [ ! -e "$own" ] && [ ! -L "$own" ]; then
		cp -a "$file" "$own"
	fi
done
owner=$(id -u user):$(id -g user)
find /home/user -xdev ! -user "${owner%:*}" -exec chown -h "$owner" {} +
# Open directories are enough for pip and npm. To change a file's mode would copy the file out of the image.
find /code /usr/local -xdev -type d ! -perm -777 -exec chmod a+rwx {} +
