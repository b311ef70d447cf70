# What `yurt node`, `yurt tenant` and `yurt doctor` need outside the tenants.

namespace "default" {
  capabilities = ["list-jobs", "read-job", "read-logs"]

  variables {
    path "yurt*" {
      capabilities = ["list", "read"]
    }
  }
}

# Draining is a write.
node {
  policy = "write"
}

agent {
  policy = "read"
}
