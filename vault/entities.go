package vault

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// entityListTimeout allows for a million entities, which Vault lists in one reply.
	entityListTimeout = 30 * time.Minute
	entitiesAtOnce    = 500
)

// Entity is one in Vault's identity store.
type Entity struct {
	ID string `json:"id"`
	// Aliases are the subjects of the workload identities that logged in as it.
	Aliases []string `json:"aliases"`
}

// LeftEntities lists those that sandboxes made while their roles' user_claim was the subject. It leaves
// out an entity that has any other alias, or none. It only reads, and also serves a tenant's own Vault.
func (a *Admin) LeftEntities(ctx context.Context) ([]Entity, error) {
	methods, err := a.client.Sys().ListAuthWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("list Vault's auth methods: %w", err)
	}
	method := methods[a.jwtMount+"/"]
	if method == nil {
		return nil, fmt.Errorf("Vault has no auth method %s/; name the one that trusts Nomad with --vault-jwt-mount", a.jwtMount)
	}
	patient, err := a.client.CloneWithHeaders()
	if err != nil {
		return nil, err
	}
	patient.SetToken(a.client.Token())
	patient.SetClientTimeout(entityListTimeout)
	var list struct {
		ByID map[string]struct {
			Aliases []struct {
				Name   string `json:"name"`
				Method string `json:"mount_accessor"`
			} `json:"aliases"`
		} `json:"key_info"`
	}
	reply, err := patient.Logical().ListWithContext(ctx, "identity/entity/id")
	if err == nil && reply != nil {
		err = decode(reply, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("list Vault's entities: %w", err)
	}
	left := []Entity{}
	for _, id := range slices.Sorted(maps.Keys(list.ByID)) {
		entity, aliases := Entity{ID: id}, list.ByID[id].Aliases
		for _, alias := range aliases {
			if alias.Method == method.Accessor && isSandboxSubject(alias.Name) {
				entity.Aliases = append(entity.Aliases, alias.Name)
			}
		}
		if len(aliases) > 0 && len(entity.Aliases) == len(aliases) {
			left = append(left, entity)
		}
	}
	return left, nil
}

// isSandboxSubject knows Nomad's form, REGION:NAMESPACE:JOB:GROUP:TASK:IDENTITY.
func isSandboxSubject(name string) bool {
	parts := strings.Split(name, ":")
	return len(parts) >= 6 && slices.Contains([]string{IdentityName, KeysIdentityName}, parts[len(parts)-1])
}

// DeleteEntities returns how many are gone, also after an error. A sandbox whose token belonged to one logs in again.
func (a *Admin) DeleteEntities(ctx context.Context, entities []Entity) (deleted int, _ error) {
	for batch := range slices.Chunk(entities, entitiesAtOnce) {
		var ids []string
		for _, entity := range batch {
			ids = append(ids, entity.ID)
		}
		if _, err := a.client.Logical().WriteWithContext(ctx, "identity/entity/batch-delete", object{"entity_ids": ids}); err != nil {
			return deleted, fmt.Errorf("delete entities in Vault: %w", err)
		}
		deleted += len(batch)
	}
	return deleted, nil
}
