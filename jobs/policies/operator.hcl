# What `yurt node`, `yurt tenant` and `yurt doctor` need outside the tenants.

namespace "default" {
  capabilities = ["list-jobs", "read-job", "read-logs"]

  variables {
    path "yurt*" {
      capabilities = ["list", "read"]
    }

    # For `yurt store adopt-templates`.
    path "yurt/shared-templates/*" {
      capabilities = ["list", "read", "write", "destroy"]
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
