{{template "nomad.hcl" .}}
ports {
  http = {{.Ports.Nomad}}
  rpc  = {{.Ports.NomadRPC}}
  serf = {{.Ports.NomadSerf}}
}

server {
  enabled          = true
  bootstrap_expect = 1
{{if .HeartbeatGrace}}
  heartbeat_grace        = "{{.HeartbeatGrace}}"
  min_heartbeat_ttl      = "2s"
  failover_heartbeat_ttl = "20s"
{{- else}}
  # The nodes are this machine, which may be busy but is never cut off.
  heartbeat_grace = "5m"
{{- end}}
}

vault {
  enabled = true

  default_identity {
    aud = ["vault.io"]
    ttl = "1h"
  }
}
