# The nodes that hold snapshots of tenant {{.Tenant}}. Deleting this policy revokes the tenant's key.
# It grants no "create", with which an encrypt call would make a deleted key anew.
path "yurt-transit/encrypt/snapshots.{{.Tenant}}" {
  capabilities = ["update"]
}

path "yurt-transit/decrypt/snapshots.{{.Tenant}}" {
  capabilities = ["update"]
}

# The keys that the tenant has imported. No tenant's name has a dot.
path "yurt-transit/encrypt/snapshots.{{.Tenant}}.*" {
  capabilities = ["update"]
}

path "yurt-transit/decrypt/snapshots.{{.Tenant}}.*" {
  capabilities = ["update"]
}
