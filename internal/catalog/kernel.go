package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// KVM may not load the state that a newer kernel saved, though it mostly does. So a snapshot
// prefers the nodes whose kernel is no older than the one that took it, and never requires one.

const hostKernelAttribute = "driver.yurt.host_kernel"

// kernelNumbers matches a release up to its first word: 6.1.0-18 in 6.1.0-18-amd64.
var kernelNumbers = regexp.MustCompile(`^\d+([.-]\d+)*`)

func kernelVersion(release string) (numbers []int) {
	for part := range strings.FieldsFuncSeq(kernelNumbers.FindString(release), func(r rune) bool { return r == '.' || r == '-' }) {
		number, _ := strconv.Atoi(part)
		numbers = append(numbers, number)
	}
	return numbers
}

// preferredNodes returns, in order, the open nodes within the result of capableNodes that are known to have
// that kernel or a newer one. It gives nil if there is nothing to choose, because all have or none has.
func preferredNodes(hosts map[string]host, capable []string, kernel string) (preferred []string) {
	least, others := kernelVersion(kernel), false
	for id, h := range hosts {
		switch {
		case !h.open() || (capable != nil && !slices.Contains(capable, id)):
		case slices.Compare(kernelVersion(h.kernel), least) >= 0:
			preferred = append(preferred, id)
		default:
			others = true
		}
	}
	if !others {
		return nil
	}
	slices.Sort(preferred)
	return preferred
}

// claimAmong starts a snapshot on one of the preferred nodes, even if that takes a new slot.
// It returns nil and no error if they have no room.
func (h *hunt) claimAmong(ctx context.Context, preferred []string) (*Claimed, error) {
	claimed, err := h.claimNear(ctx, preferred)
	if claimed == nil && err == nil {
		claimed, err = h.claimAny(ctx, h.likelyAmong(preferred), true)
	}
	// A warm slot that turns out to be broken is no reason to fail.
	if code := fault.CodeOf(err); claimed != nil || (err != nil && code != fault.StartFailed && code != fault.Internal) {
		return claimed, err
	}
	there := h.pool.placed(func(job *nomad.Job) {
		job.Constrain(nomad.NewConstraint(nodeIDAttribute, nomad.ConstraintSetContainsAny, strings.Join(preferred, ",")))
	})
	return h.claimNew(ctx, there, fmt.Sprintf("pool %q had no warm sandbox on a node with the snapshot's kernel or a newer one", h.pool.pool))
}
