# What yurt's API may do in Nomad:
#
#   nomad acl policy apply yurt-api jobs/policies/api.hcl
#
# Repeat the namespace block for each tenant. The API serves the namespaces that it can see.

namespace "default" {
  capabilities = [
    "list-jobs",    # find pools and their slots
    "read-job",     # follow a slot's placement, and learn why it failed
    "dispatch-job", # make a slot
    "submit-job",   # make a slot of another size, and purge the job of one that ended
  ]

  # Sandbox records, templates' tags, hashed API keys, idempotency keys and the keeper's lock.
  variables {
    path "yurt/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}

# Each node publishes its endpoint and its templates as attributes.
node {
  policy = "read"
}
