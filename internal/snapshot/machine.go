package snapshot

import (
	"fmt"
	"strings"
)

// Platform names what a node must have to load the snapshot, and so is equal for two machines
// that can load each other's. A VMM loads what its own patch releases saved.
func (m Machine) Platform() string {
	return fmt.Sprintf("%s %s on %s", m.VMM, m.VMMVersion[:max(0, strings.LastIndex(m.VMMVersion, "."))], m.CPU)
}
