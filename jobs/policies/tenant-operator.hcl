# Running one tenant: its pools, API keys and limits. Whoever submits jobs here decides
# where the tenant's secrets may be used, so this is an administrator's right.

namespace "default" {
  capabilities = [
    "list-jobs", "parse-job", "read-job", "submit-job", "dispatch-job",
    "read-logs", "alloc-lifecycle",
  ]

  variables {
    path "yurt/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}
