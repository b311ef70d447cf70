"""Clone a private repository with a token that the sandbox never sees.

GIT_TOKEN=... python private_repository.py https://github.com/acme/app.git
"""

import base64
import os
import shlex
import sys
from urllib.parse import urlsplit

from e2b import ALL_TRAFFIC, Sandbox

url, token = sys.argv[1], os.environ["GIT_TOKEN"]
host = urlsplit(url).hostname
login = base64.b64encode(f"x-access-token:{token}".encode()).decode()

# yurt keeps the header in Vault. Its gateway, outside the VM, adds it to each request
# for this host. The sandbox can reach no other.
network = {
    "allow_out": [host],
    "deny_out": [ALL_TRAFFIC],
    "rules": {host: [{"transform": {"headers": {"Authorization": f"Basic {login}"}}}]},
}

with Sandbox.create(network=network, request_timeout=300) as sandbox:
    # Plain git: no token in the URL, and no credential helper.
    sandbox.commands.run(f"git clone {shlex.quote(url)} app", timeout=300)
    subject = sandbox.commands.run("git log -1 --format=%s", cwd="app").stdout
    print("Cloned. The last commit is:", subject.strip())

    visible = sandbox.commands.run("env; git config --list", cwd="app").stdout
    found = token in visible or login in visible
    print("The token is in the sandbox's environment or git's settings:", found)
