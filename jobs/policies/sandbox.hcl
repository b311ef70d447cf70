# What a node may do with the workload identity of a tenant's sandbox: confirm that
# the sandbox has not been started elsewhere, and look up its template or snapshot. The identity never enters the guest.

namespace "default" {
  variables {
    path "yurt/fences/*" {
      capabilities = ["read"]
    }

    path "yurt/sandboxes/*" {
      capabilities = ["read"]
    }

    path "yurt/templates/*" {
      capabilities = ["list", "read"]
    }

    path "yurt/snapshot-names/*" {
      capabilities = ["read"]
    }
  }
}
