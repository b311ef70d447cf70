package install

import (
	"context"
	"fmt"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/vault"
)

// release is a major, minor and patch version.
type release [3]int

var (
	// leastNomad is the first that binds an ACL policy to all of a namespace's jobs.
	leastNomad = release{1, 10, 2}
	// brokenNomad denies its clients the allocations of a job in the node pool "all", such as yurt-node.
	brokenNomad = release{2, 0, 1}
	// leastVault is the first whose PKI engine has issuers.
	leastVault = release{1, 11, 0}
)

// parseRelease ignores what follows the numbers, such as "+ent". It fails for a version that its server hides.
func parseRelease(text string) (r release, ok bool) {
	_, err := fmt.Sscanf(text, "%d.%d.%d", &r[0], &r[1], &r[2])
	return r, err == nil
}

func (r release) before(other release) bool { return slices.Compare(r[:], other[:]) < 0 }

func (r release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }

// CheckNomad fails if one of the region's servers runs a release on which yurt cannot work.
func CheckNomad(ctx context.Context, client *nomad.Client) error {
	servers, err := client.Agent().MembersOpts(nomadcall.Query(ctx, ""))
	if err != nil {
		return fmt.Errorf("list Nomad's servers: %w", err)
	}
	for _, server := range servers.Members {
		switch runs, known := parseRelease(server.Tags["build"]); {
		case !known || server.Status != "alive" || server.Tags["region"] != servers.ServerRegion:
		case runs.before(leastNomad):
			return fmt.Errorf("the server %s runs Nomad %s, which cannot give a policy to all of a namespace's jobs; upgrade it to %s or later", server.Name, runs, leastNomad)
		case runs == brokenNomad:
			return fmt.Errorf(`the server %s runs Nomad %s, which cannot run a job in the node pool "all", so no node would get its certificate; upgrade it`, server.Name, runs)
		}
	}
	return nil
}

func (c Cluster) checkVersions(ctx context.Context, admin *vault.Admin) error {
	if err := CheckNomad(ctx, c.Nomad); err != nil {
		return explain(err)
	}
	version, err := admin.Health(ctx)
	if runs, known := parseRelease(version); known && runs.before(leastVault) {
		return fmt.Errorf("Vault runs version %s, whose PKI engine has no issuers; upgrade it to %s or later", runs, leastVault)
	}
	return err
}
