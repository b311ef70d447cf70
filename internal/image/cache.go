package image

// Cache keeps one tenant's manifests and configurations, so that a registry need not send them again.
// It may lose or damage an entry, since each is checked against its digest.
type Cache interface {
	// Get returns nil if it has nothing under key.
	Get(key string) []byte
	Put(key string, document []byte)
}

// cacheKey includes the repository, so that a registry cannot get another's image run by only naming its digest.
func (r *registry) cacheKey(digest string) string {
	return digestOf([]byte(r.reference.Context().Name() + "@" + digest))
}

// cached returns the document with that digest, or nil.
func (r *registry) cached(digest string) []byte {
	if r.cache == nil {
		return nil
	}
	if document := r.cache.Get(r.cacheKey(digest)); document != nil && digestOf(document) == digest {
		return document
	}
	return nil
}

func (r *registry) remember(document []byte) {
	if r.cache != nil {
		r.cache.Put(r.cacheKey(digestOf(document)), document)
	}
}
