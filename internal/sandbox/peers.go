package sandbox

import (
	"context"
	"net/netip"
)

// SetPeers implements node.Node.
func (h *Host) SetPeers(_ context.Context, addrs []netip.Addr) error {
	return h.gateways.SetPeers(addrs)
}
