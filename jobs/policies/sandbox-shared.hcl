# What a node may do with the workload identity of a tenant's sandbox in the namespace
# of the API's lock: look up a shared template.

namespace "default" {
  variables {
    path "yurt/shared-templates/*" {
      capabilities = ["list", "read"]
    }
  }
}
