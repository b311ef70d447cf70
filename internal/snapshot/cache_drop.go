package snapshot

// Drop removes a pack that has gone bad, so that the next reader fetches the store's.
func (c *Cache) Drop(tenant, pack string) { c.drop(&Shelf{tenant: tenant}, pack) }
