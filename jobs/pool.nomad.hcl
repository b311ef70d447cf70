# A warm pool: sandboxes that are restored and waiting, so that a create takes milliseconds.
#
#   nomad job run jobs/pool.nomad.hcl
#   nomad job run -var name=yurt-slim -var template=slim -var size=8 jobs/pool.nomad.hcl
#
# The job runs nothing by itself. yurt's API dispatches it once for each sandbox. Run it again to
# change it: waiting sandboxes are replaced, and those in use are left alone. See docs/operating/pools.md.

variable "name" {
  description = "The pool's name, which is also the job's."
  type        = string
  default     = "yurt-base"
}

variable "template" {
  description = "The template that the sandboxes start from: a built-in one, NAME[:TAG], or a build's id."
  type        = string
  default     = "base"
}

variable "size" {
  description = "How many sandboxes to keep warm. With 0, every create waits for a new one."
  type        = number
  default     = 2
}

variable "vcpus" {
  description = "The CPUs that a guest sees."
  type        = number
  default     = 1
}

variable "cpu" {
  description = "The MHz that Nomad reserves for each sandbox: its share when the node is busy."
  type        = number
  default     = 200
}

variable "memory" {
  description = "The MiB that Nomad reserves for each sandbox. The guest gets all but 64."
  type        = number
  default     = 512
}

variable "disk" {
  description = "The MiB that a guest may write. The disk is sparse."
  type        = number
  default     = 4096
}

variable "allow" {
  description = "The most that a sandbox may reach. \"*\" is the public internet; a create can only narrow it."
  type        = list(string)
  default     = ["*"]
}

variable "snapshot_every" {
  description = "The interval of rolling snapshots, such as \"1m\". With \"0\" there are none."
  type        = string
  default     = "0"
}

variable "recover_after" {
  description = "How long a sandbox with rolling snapshots runs on a node that is cut off. Then it freezes, and goes on elsewhere. With \"0\" it never does."
  type        = string
  default     = "1m"
}

variable "pause_at_timeout" {
  description = "Whether a sandbox is paused at its timeout, where it would be destroyed."
  type        = bool
  default     = false
}

variable "pause_after_idle" {
  description = "How long a sandbox may be idle before it is paused, such as \"10m\". With \"0\" it never is."
  type        = string
  default     = "0"
}

variable "wake_on_request" {
  description = "Whether a request to a paused sandbox resumes it."
  type        = bool
  default     = false
}

variable "retention" {
  description = "How long to keep a sandbox that crashed, and the manual snapshots and checkpoints of one that ended without a kill. With \"0\" they go at once."
  type        = string
  default     = "7d"
}

job "yurt-base" {
  id   = var.name
  name = var.name
  type = "batch"

  # yurt_warm is what makes the job a pool.
  meta {
    yurt_warm      = var.size
    yurt_retention = var.retention
  }

  # The API fills these in.
  parameterized {
    payload       = "forbidden"
    meta_required = ["yurt_pool", "yurt_revision"]
    meta_optional = ["yurt_build"]
  }

  group "sandbox" {
    # yurt alone decides what follows a sandbox's death. Without these three blocks Nomad would start an empty one
    # in its place: after a failure, on another node, or when its node stops answering.
    restart {
      attempts = 0
      mode     = "fail"
    }

    reschedule {
      attempts  = 0
      unlimited = false
    }

    disconnect {
      lost_after = "8760h"
      replace    = false
      reconcile  = "keep_original"
    }

    task "vm" {
      driver = "yurt"

      config {
        template = var.template
        vcpus    = var.vcpus
        disk_mb  = var.disk

        egress {
          allow = var.allow
        }

        # A create may change these for its own sandbox, except recover_after.
        snapshots {
          every         = var.snapshot_every
          recover_after = var.recover_after
        }

        pause {
          at_timeout      = var.pause_at_timeout
          after_idle      = var.pause_after_idle
          wake_on_request = var.wake_on_request
        }
      }

      resources {
        cpu    = var.cpu
        memory = var.memory
      }

      # With Nomad's own identity the node confirms that no other runs the sandbox.
      identity {
        file = true
      }

      # The gateway logs in to Vault with this identity to read the secrets that it injects.
      # Neither the identity nor the secrets enter the guest.
      identity {
        name = "yurt_egress"
        aud  = ["yurt-egress"]
        ttl  = "1h"
        file = true
      }

      # With this one the node has the tenant's key wrap and unwrap the keys of snapshots.
      identity {
        name = "yurt_snapshots"
        aud  = ["yurt-snapshots"]
        ttl  = "1h"
        file = true
      }

      # The task prints nothing, and Nomad's log collector takes more memory than an idle VM.
      logs {
        disabled = true
      }
    }
  }
}
