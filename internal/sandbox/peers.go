package sandbox

import (
	"context"
	"net/netip"
)

// SetPeers implements nodeapi.Node.
func (h *Host) SetPeers(_ context.Context, addrs []netip.Addr) error {
	return h.gateways.SetPeers(addrs)
}
