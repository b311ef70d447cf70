name                 = "$NAME"
data_dir             = "$DIR/$NAME/data"
bind_addr            = "$ADDR"
disable_update_check = true

advertise {
  http = "$ADDR"
  rpc  = "$ADDR"
  serf = "$ADDR"
}

acl {
  enabled = true
}

tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  ca_file                = "$DIR/nomad-agent-ca.pem"
  cert_file              = "$DIR/global-$ROLE-nomad.pem"
  key_file               = "$DIR/global-$ROLE-nomad-key.pem"
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

plugin "docker" {
  config {
    endpoint = "unix:///nonexistent/docker.sock"
  }
}
