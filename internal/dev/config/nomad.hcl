name                 = "{{.Part}}"
data_dir             = "{{.Root}}/{{.Part}}"
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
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
