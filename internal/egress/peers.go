package egress

import (
	"net/netip"
	"slices"
)

// SetPeers closes the addresses of the cluster's other machines as the node's own are closed. It replaces the last list.
func (n *Node) SetPeers(addrs []netip.Addr) {
	var peers []netip.Addr
	for _, addr := range addrs {
		if classify(addr) == public { // the rest are closed already
			peers = append(peers, addr.Unmap().WithZone(""))
		}
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	n.peers.Store(&peers)
}

// Peers returns the public addresses that SetPeers was given, in order. The caller must not change them.
func (n *Node) Peers() []netip.Addr {
	if peers := n.peers.Load(); peers != nil {
		return *peers
	}
	return nil
}

func (n *Node) isPeer(addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(n.Peers(), addr.Unmap().WithZone(""), netip.Addr.Compare)
	return found
}
