package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	dnsPort = 53
	// tcpPort receives every TCP connection that the guest opens.
	tcpPort = 15001
	// newFlowsPerSecond keeps a guest from filling the kernel's connection table, whose memory all sandboxes share.
	newFlowsPerSecond = 500
)

// InstallFirewall replaces the namespace's rules in one transaction. They outlive the gateway,
// and then lead to closed ports. In nft's words:
//
//	prerouting: tcp flags syn / syn,ack redirect to :15001; udp dport 53 redirect to :53
//	input:      ct state new limit rate over 500/second drop
//	            ip saddr GUEST meta l4proto tcp accept; ip saddr GUEST udp dport 53 accept; drop
//	forward:    drop
//
// Only an opening SYN is redirected, so the host's connections into the guest are left alone,
// also those that are older than the rules.
func InstallFirewall(namespace Namespace) error {
	if err := installRules(namespace.Fd()); err != nil {
		return fmt.Errorf("install the sandbox's nftables rules (the kernel needs nf_tables, nft_ct, nft_limit and nft_redir): %w", err)
	}
	return nil
}

func installRules(namespace int) error {
	conn, err := nftables.New(nftables.WithNetNSFd(namespace))
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "yurt"}
	conn.AddTable(table) // so that there is one to delete
	conn.DelTable(table)
	conn.AddTable(table)
	chain := func(c nftables.Chain, rules ...[]expr.Any) {
		c.Table = table
		conn.AddChain(&c)
		for _, rule := range rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &c, Exprs: rule})
		}
	}

	const ipSource, transportDestination, tcpFlags, syn, ack = 12, 2, 13, 0x02, 0x10
	fromGuest := slices.Concat(
		equals(&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, unix.NFPROTO_IPV4),
		equals(load(expr.PayloadBaseNetworkHeader, ipSource, 4), netip.MustParseAddr(guest.Addr).AsSlice()...))
	tcp := slices.Concat(fromGuest, equals(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, unix.IPPROTO_TCP))
	dns := slices.Concat(fromGuest, equals(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, unix.IPPROTO_UDP),
		equals(load(expr.PayloadBaseTransportHeader, transportDestination, 2), 0, dnsPort))
	opening := masked(load(expr.PayloadBaseTransportHeader, tcpFlags, 1), []byte{syn | ack}, []byte{syn})
	isNew := binary.NativeEndian.AppendUint32(nil, expr.CtStateBitNEW)
	flood := append(masked(&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, isNew, isNew),
		&expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: newFlowsPerSecond, Unit: expr.LimitTimeSecond, Burst: 4 * newFlowsPerSecond},
		&expr.Verdict{Kind: expr.VerdictDrop})
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop := new(nftables.ChainPolicyDrop)

	chain(nftables.Chain{Name: "prerouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest},
		slices.Concat(tcp, opening, redirect(tcpPort)), slices.Concat(dns, redirect(dnsPort)))
	chain(nftables.Chain{Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter, Policy: drop},
		flood, slices.Concat(tcp, accept), slices.Concat(dns, accept))
	chain(nftables.Chain{Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Policy: drop})
	return conn.Flush()
}

func load(base expr.PayloadBase, offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: length}
}

func equals(value expr.Any, want ...byte) []expr.Any {
	return []expr.Any{value, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: want}}
}

func masked(value expr.Any, mask, want []byte) []expr.Any {
	and := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
	return append([]expr.Any{value}, equals(and, want...)...)
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)}, &expr.Redir{RegisterProtoMin: 1}}
}

// originalDestination is where the guest was connecting when nftables redirected it.
func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The option yields a sockaddr_in, for which x/sys has no getter. This one has room for it.
	var option *unix.IPv6Mreq
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		option, optionErr = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
	})
	if err := errors.Join(err, optionErr); err != nil {
		return netip.AddrPort{}, err
	}
	sockaddr := option.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4])), nil
}
