{{template "nomad.hcl" .}}
ports {
  http = {{.Server.Nomad}}
  rpc  = {{.Server.NomadRPC}}
  serf = {{.Server.NomadSerf}}
}

server {
  enabled          = true
  bootstrap_expect = {{len .Servers}}
{{- if .HA}}

  server_join {
    retry_join     = [{{range .Servers}}"127.0.0.1:{{.NomadSerf}}", {{end}}]
    retry_interval = "1s"
  }
{{- end}}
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
