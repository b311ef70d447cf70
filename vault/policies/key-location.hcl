# Where the key of tenant {{.Tenant}} is. That is no secret, and it lies outside what the API may write.
path "{{.KV}}/data/yurt-keys/{{.Tenant}}/*" {
  capabilities = ["read"]
}
