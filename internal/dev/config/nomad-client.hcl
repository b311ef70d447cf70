{{template "nomad.hcl" .}}
plugin_dir = "{{.Root}}/plugins{{.Node.Suffix}}"

ports {
  http = {{.Ports.ClientHTTP}}
}

client {
  enabled           = true
  alloc_dir         = "{{.Root}}/alloc{{.Node.Suffix}}"
  servers           = [{{range .Servers}}"127.0.0.1:{{.NomadRPC}}", {{end}}]
  network_interface = "lo"
  memory_total_mb   = {{.NodeMemoryMiB}} # 0 is all of the machine's

  # Or a well-filled disk would cost every finished task its logs at once.
  gc_disk_usage_threshold = 99

  options = {
    "driver.allowlist"     = "yurt"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul"
  }
}

# Nomad asks a driver for statistics only with this.
telemetry {
  publish_allocation_metrics = true
}

vault {
  enabled = true
  address = "http://127.0.0.1:{{.Ports.Vault}}"
}

plugin "yurt" {
  config {
    data_dir    = "{{.Root}}/node{{.Node.Suffix}}"
    vmm         = {{quote .VMM}}
    guest_agent = "{{.Root}}/bin/yurt-guest"

    endpoint {
      listen    = "{{.Addr}}:{{.Ports.Node}}"
      ca_file   = "{{.Root}}/tls/ca.pem"
      cert_file = "{{.Root}}/tls/node.pem"
      key_file  = "{{.Root}}/tls/node-key.pem"
    }

    vault {
      address = "http://127.0.0.1:{{.Ports.Vault}}"
    }

    telemetry {
      listen = "{{.Addr}}:{{.Ports.NodeMetrics}}"
    }

    snapshots {
      store = {{quote .Store}}
    }

    egress {
      allow_private = [{{range .AllowPrivate}}{{quote .}}, {{end}}]
      resolvers     = [{{range .Resolvers}}{{quote .}}, {{end}}]
{{- if .UpstreamCA}}
      upstream_ca_file = "{{.Root}}/tls/upstream-ca.pem"
{{- end}}
{{- if .UpstreamProxy}}
      upstream_proxy = {{quote .UpstreamProxy}}
{{- end}}
    }
  }
}
