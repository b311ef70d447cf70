name                 = "{{.Part}}"
data_dir             = "{{.Root}}/{{.Part}}"
bind_addr            = "{{.Addr}}"
disable_update_check = true

advertise {
  http = "{{.Addr}}"
  rpc  = "{{.Addr}}"
  serf = "{{.Addr}}"
}

acl {
  enabled = true
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

# Nomad loads its built-in drivers whatever the allowlist says, and this one would talk to the machine's Docker.
plugin "docker" {
  config {
    endpoint = "unix:///nonexistent/docker.sock"
  }
}
