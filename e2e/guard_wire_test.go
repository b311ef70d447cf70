package e2e

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
)

// These build the bytes that no ordinary client would send.

const awaitReply = ""

func pieces(texts ...string) (all [][]byte) {
	for _, text := range texts {
		all = append(all, []byte(text))
	}
	return all
}

func rawGet(host, path string, headers ...string) string {
	return rawRequest("GET", host, path, headers...)
}

func rawRequest(method, host, path string, headers ...string) string {
	request := method + " " + path + " HTTP/1.1\r\nHost: " + host + "\r\n"
	for _, header := range headers {
		request += header + "\r\n"
	}
	return request + "\r\n"
}

// rawHTTP2 opens a connection and asks each authority in turn.
func rawHTTP2(scheme string, authorities ...string) string {
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil)
	_ = framer.WriteSettings()
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i, authority := range authorities {
		block.Reset()
		for field := range slices.Chunk([]string{":method", "GET", ":scheme", scheme, ":authority", authority, ":path", "/"}, 2) {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
		}
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: uint32(2*i + 1), BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true})
	}
	return out.String()
}

// sized puts a 16-bit length before text.
func sized(text string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(text)))) + text
}

func tlsRecord(content string) string { return "\x16\x03\x01" + sized(content) }

func sniExtension(names ...string) string {
	var list string
	for _, name := range names {
		list += "\x00" + sized(name)
	}
	return "\x00\x00" + sized(sized(list))
}

func echExtension(hidden string) string {
	return "\xfe\x0d" + sized("\x00\x00\x01\x00\x01\x07"+sized(string(make([]byte, 32)))+sized(hidden))
}

func paddingExtension(text string) string { return "\x00\x15" + sized(text) }

// helloMessage is a TLS 1.3 ClientHello with no key share, so a server answers by asking for another.
func helloMessage(extensions string) string {
	const version, suite, versions, groups, signatures, shares = "\x03\x03", "\x13\x01",
		"\x00\x2b\x00\x03\x02\x03\x04", "\x00\x0a\x00\x04\x00\x02\x00\x17", "\x00\x0d\x00\x04\x00\x02\x04\x03", "\x00\x33\x00\x02\x00\x00"
	return "\x01\x00" + sized(version+string(make([]byte, 32))+"\x00"+sized(suite)+"\x01\x00"+sized(versions+groups+signatures+shares+extensions))
}

func helloFor(name string) string { return tlsRecord(helloMessage(sniExtension(name))) }

func dnsQuery(name string, kind uint16, extra ...dns.RR) string {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
	query.Extra = extra
	packed, _ := query.Pack()
	return string(packed)
}

func icmpEcho(data string) string {
	packed, _ := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: 1, Seq: 1, Data: []byte(data)}}).Marshal(nil)
	return string(packed)
}
