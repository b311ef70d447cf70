# A node's own needs. What belongs to a tenant, it reads with that tenant's identities.
path "{{.NodeLink}}" {
  capabilities = ["update"]
}

path "{{.StoreKeys}}" {
  capabilities = ["read"]
}
