# What yurt's API may do outside the tenants. It cannot submit a job beside its own, and so
# cannot take a node's identity.

namespace "default" {
  # The keeper's lock, and the shared templates' tags.
  variables {
    path "yurt/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}

node {
  policy = "read"
}
