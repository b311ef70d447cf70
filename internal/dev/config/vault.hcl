ui            = true
disable_mlock = true
api_addr      = "http://127.0.0.1:{{.Server.Vault}}"

# Each start makes a root token from the unseal key, for as long as its set-up takes.
enable_unauthenticated_access = ["generate-root"]
{{if .HA}}
cluster_addr = "https://127.0.0.1:{{.Server.VaultCluster}}"

storage "raft" {
  path                   = "{{.Root}}/{{.Part}}"
  node_id                = "{{.Part}}"
  performance_multiplier = 1 # Vault's advice for production

  retry_join {
    leader_api_addr = "http://127.0.0.1:{{(index .Servers 0).Vault}}"
  }
}
{{- else}}
disable_clustering = true

storage "file" {
  path = "{{.Root}}/vault"
}
{{- end}}

listener "tcp" {
  address     = "127.0.0.1:{{.Server.Vault}}"
  tls_disable = true
{{- if .HA}}

  cluster_address = "127.0.0.1:{{.Server.VaultCluster}}"
{{- end}}
}
