# Each node's own identity. `yurt install` runs this job; see docs/operating/production.md.
#
# The task is no sandbox, and starts no process. While it runs, the driver logs in to Vault with
# its identity, for the node's certificate and the store's credentials. Both the driver and
# Vault's role accept only this job, in this namespace.

variable "namespace" {
  description = "The namespace of yurt's own jobs."
  type        = string
  default     = "yurt-system"
}

job "yurt-node" {
  namespace = var.namespace
  type      = "system"
  node_pool = "all"

  group "node" {
    restart {
      mode = "delay"
    }

    task "identity" {
      driver = "yurt"

      config {
        node {
          # Where the API reaches the node, unless the plugin's endpoint block says so.
          address = "${attr.unique.network.ip-address}"
        }
      }

      identity {
        name = "yurt_node"
        aud  = ["yurt-node"]
        ttl  = "1h"
        file = true
      }

      resources {
        cpu    = 1
        memory = 10
      }

      logs {
        disabled = true
      }
    }
  }
}
