package egress

import (
	"encoding/binary"
	"net/netip"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

const (
	standInRange = 1 << 17
	standInCount = standInRange - 2 // less the first address and the last
)

// A name has a stand-in address at the same place in each of two ranges.
var (
	// publicStandIns pass the check, common in fetch tools, that a name's address is public.
	// They are part of a block of the US Department of Defense, which has no public server there.
	publicStandIns = netip.MustParsePrefix("28.198.0.0/15")
	// reservedStandIns are for a policy that names the real address behind a public one. RFC 2544 keeps them for benchmarks.
	reservedStandIns = netip.MustParsePrefix("198.18.0.0/15")
)

// isStandIn reports whether an address is the gateway's to give out.
func isStandIn(m *policy.Matcher, addr netip.Addr) bool {
	return reservedStandIns.Contains(addr) || publicStandIns.Contains(addr) && !m.NamesAddress(addr)
}

// standIn is the address that the guest is given for a name's place.
func standIn(m *policy.Matcher, place uint32) netip.Addr {
	if addr := addressAt(publicStandIns, place); isStandIn(m, addr) {
		return addr
	}
	return addressAt(reservedStandIns, place)
}

func addressAt(standIns netip.Prefix, place uint32) netip.Addr {
	addr := standIns.Addr().As4()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])+place)
	return netip.AddrFrom4(addr)
}

func placeOfAddress(addr netip.Addr) uint32 {
	return binary.BigEndian.Uint32(addr.AsSlice()) % standInRange
}

func placeOfSerial(serial uint64) uint32 { return 1 + uint32(serial%standInCount) }
