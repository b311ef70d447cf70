ui                 = true
disable_mlock      = true
disable_clustering = true
api_addr           = "http://127.0.0.1:{{.Ports.Vault}}"

# Each start makes a root token from the unseal key, for as long as its set-up takes.
enable_unauthenticated_access = ["generate-root"]

storage "file" {
  path = "{{.Root}}/vault"
}

listener "tcp" {
  address     = "127.0.0.1:{{.Ports.Vault}}"
  tls_disable = true
}
