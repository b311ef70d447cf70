ui                 = true
disable_mlock      = true
disable_clustering = true
api_addr           = "http://127.0.0.1:{{.Ports.Vault}}"

storage "file" {
  path = "{{.Root}}/vault"
}

listener "tcp" {
  address     = "127.0.0.1:{{.Ports.Vault}}"
  tls_disable = true
}
