"""Starts a program as if there were no sudo before it: after_sudo.py ENV_FILE GROUP_FILE PROGRAM..."""

import json
import os
import sys

_, env_file, group_file, *argv = sys.argv
# In sudo's group it would get each interrupt twice, since sudo passes on its own.
os.setsid()
with open(group_file, "w") as file:
    file.write(str(os.getpid()))
# sudo drops variables, and logs its arguments. So they come from a file.
with open(env_file) as file:
    os.execve(argv[0], argv, json.load(file))
