{{template "nomad.hcl" .}}
ports {
  http = {{.Ports.Nomad}}
  rpc  = {{.Ports.NomadRPC}}
  serf = {{.Ports.NomadSerf}}
}

server {
  enabled          = true
  bootstrap_expect = 1

  # The only node is this machine, which may be busy but is never cut off.
  heartbeat_grace = "5m"
}

vault {
  enabled = true

  default_identity {
    aud = ["vault.io"]
    ttl = "1h"
  }
}
