package snapshots

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestAReplicaForgetsASafeKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys safeKeys
		var refusal error
		get := func() fault.Code {
			_, err := keys.get(t.Context(), nodeapi.SafeKeyRequest{Tenant: "ada"}, func() (snapshot.SafeKey, error) { return snapshot.SafeKey{}, refusal })
			return fault.CodeOf(err)
		}
		get()
		if refusal = fault.New(fault.KeyRevoked, "revoked"); get() != "" {
			t.Error("each use asks a node")
		}
		if time.Sleep(safeKeyLifetime + time.Second); get() != fault.KeyRevoked {
			t.Error("the key outlives its revocation")
		}
		if refusal = nil; get() != "" {
			t.Error("a refusal outlives the restored key")
		}
	})
}
