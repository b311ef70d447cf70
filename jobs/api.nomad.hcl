# yurt's API. `yurt install` runs this job, and fills in its variables; see docs/operating/production.md.
#
# It holds no token or key: each replica proves to Nomad and to Vault that it is this job.

variable "namespace" {
  description = "The namespace of yurt's own jobs."
  type        = string
  default     = "yurt-system"
}

variable "version" {
  description = "The release on the clients. A change replaces the replicas, one at a time."
  type        = string
  default     = ""
}

variable "replicas" {
  description = "How many replicas run, each on a client of its own."
  type        = number
  default     = 2
}

variable "node_pool" {
  description = "The Nomad node pool that they run in."
  type        = string
  default     = "default"
}

variable "driver" {
  description = "exec, or raw_exec where the store is a directory."
  type        = string
  default     = "exec"
}

variable "binary" {
  description = "The yurt command on the clients."
  type        = string
  default     = "yurt"
}

variable "port" {
  description = "The port that callers use."
  type        = number
  default     = 4640
}

variable "tls" {
  description = "Whether that port speaks HTTPS, with tls_cert and tls_key of the Variable nomad/jobs/yurt-api."
  type        = bool
  default     = false
}

variable "args" {
  description = "More arguments of `yurt api`, such as --store=URL."
  type        = list(string)
  default     = []
}

variable "vault_address" {
  description = "Where the clients reach Vault."
  type        = string
}

variable "vault_ca" {
  description = "Vault's CA in PEM, if it is not a public one."
  type        = string
  default     = ""
}

variable "vault_namespace" {
  description = "A Vault Enterprise namespace."
  type        = string
  default     = ""
}

locals {
  listen = var.tls ? [
    "--listen=",
    "--tls-listen=$${NOMAD_ADDR_api}",
    "--tls-cert=$${NOMAD_SECRETS_DIR}/tls_cert.pem",
    "--tls-key=$${NOMAD_SECRETS_DIR}/tls_key.pem",
  ] : ["--listen=$${NOMAD_ADDR_api}"]
}

job "yurt-api" {
  namespace = var.namespace
  node_pool = var.node_pool
  type      = "service"

  meta {
    yurt_version = var.version
  }

  update {
    max_parallel     = 1
    min_healthy_time = "5s"
  }

  group "api" {
    count = var.replicas

    # Time for load balancers to notice that a replica is leaving.
    shutdown_delay = "5s"

    network {
      port "api" {
        static = var.port
      }

      port "metrics" {}
    }

    service {
      name     = "yurt-api"
      provider = "nomad"
      port     = "api"

      check {
        type     = "http"
        port     = "metrics"
        path     = "/readyz"
        interval = "3s"
        timeout  = "2s"
      }
    }

    service {
      name     = "yurt-api-metrics"
      provider = "nomad"
      port     = "metrics"
    }

    # A replica cannot start while Vault is sealed, however long that lasts.
    restart {
      attempts = 10
      interval = "2m"
      delay    = "5s"
      mode     = "delay"
    }

    task "api" {
      driver       = var.driver
      kill_timeout = "20s"

      config {
        command = var.binary
        args = concat([
          "api",
          "--metrics-listen=${NOMAD_ADDR_metrics}",
          "--vault-identity=${NOMAD_SECRETS_DIR}/nomad_yurt_api.jwt",
          "--link-dir=${NOMAD_SECRETS_DIR}/link",
        ], local.listen, var.args)
      }

      env {
        # The client's socket for tasks, which needs no certificate.
        NOMAD_ADDR      = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        VAULT_ADDR      = var.vault_address
        VAULT_CACERT    = var.vault_ca == "" ? "" : "${NOMAD_TASK_DIR}/vault-ca.pem"
        VAULT_NAMESPACE = var.vault_namespace
      }

      # For Nomad, as NOMAD_TOKEN. ACL policies that are bound to this job give it its rights.
      identity {
        env = true
      }

      # For Vault.
      identity {
        name = "yurt_api"
        aud  = ["yurt-api"]
        ttl  = "1h"
        file = true
      }

      dynamic "template" {
        for_each = var.vault_ca == "" ? [] : [var.vault_ca]

        content {
          destination = "local/vault-ca.pem"
          data        = template.value
        }
      }

      # The API reads these again when they change.
      dynamic "template" {
        for_each = var.tls ? ["tls_cert", "tls_key"] : []

        content {
          destination = "secrets/${template.value}.pem"
          data        = "{{ with nomadVar \"nomad/jobs/yurt-api\" }}{{ .${template.value} }}{{ end }}"
          change_mode = "noop"
        }
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
