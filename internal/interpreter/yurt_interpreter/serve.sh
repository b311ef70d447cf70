#!/bin/sh
# Runs the server, and again whenever a signal ends it: agents like to `pkill python`.
until /usr/bin/python3 -P -m yurt_interpreter; do
	[ $? -gt 128 ] || exit 1
done
