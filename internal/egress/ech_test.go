package egress

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
)

// echKey returns a key that hides names behind publicName, and its config as a client takes it.
func echKey(publicName string) (key tls.EncryptedClientHelloKey, configList []byte) {
	private := must(ecdh.X25519().GenerateKey(rand.Reader))
	sized := func(b []byte) []byte { return append([]byte{byte(len(b) >> 8), byte(len(b))}, b...) }
	const idAndX25519, sha256AndAES = "\x07\x00\x20", "\x00\x01\x00\x01"
	config := slices.Concat([]byte{0xfe, 0x0d}, sized(slices.Concat(
		[]byte(idAndX25519), sized(private.PublicKey().Bytes()), sized([]byte(sha256AndAES)),
		[]byte{0, byte(len(publicName))}, []byte(publicName), sized(nil),
	)))
	return tls.EncryptedClientHelloKey{Config: config, PrivateKey: private.Bytes()}, sized(config)
}

func TestECHReachesNoHiddenHost(t *testing.T) {
	passthrough := func(_ *rig, n *NodeConfig) { n.TLSPassthrough = []string{"a.test"} }
	for name, test := range map[string]struct {
		adjust         func(*rig, *NodeConfig)
		client, reason string
	}{
		"the gateway ends it": {func(*rig, *NodeConfig) {}, "server rejected ECH", ""},
		"tls_passthrough":     {passthrough, "access denied", "turn ECH off in the client; the node's tls_passthrough"},
		"no broker":           {func(r *rig, _ *NodeConfig) { r.config.Broker = nil }, "access denied", "yurt_egress"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, allowing("a.test"), test.adjust)
			key, configList := echKey("a.test")
			var hidden atomic.Int32
			server := r.serverTLS()
			server.EncryptedClientHelloKeys = []tls.EncryptedClientHelloKey{key}
			server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if hello.ServerName == "b.test" {
					hidden.Add(1)
				}
				return nil, nil
			}
			r.serveTCP(443, func(conn net.Conn) { echo(tls.Server(conn, server)) })
			shake := func() string {
				client := r.clientTLS("b.test")
				client.EncryptedClientHelloConfigList = configList
				conn := tls.Client(must(r.dial("a.test:443")), client)
				defer conn.Close()
				err := conn.Handshake()
				if err != nil {
					_, _ = io.Copy(io.Discard, conn.NetConn()) // the gateway closes once it has logged
				}
				return fmt.Sprint(err)
			}

			r.want(shake(), test.client)
			r.want(fmt.Sprint(r.decisions()), test.reason)
			if hidden.Load() != 0 {
				t.Error("the hello reached the hidden host")
			}

			// The control: it is a hello that works.
			check(r.SetPolicy(allowing("*")))
			if got := shake(); got != "<nil>" || hidden.Load() != 1 {
				t.Errorf("where every name is allowed, the handshake gave %s", got)
			}
		})
	}
}
