package control

import (
	"encoding/json"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// keeper is one term of a leader, with the replica that it runs on.
type keeper struct {
	*leader.Leader
	itsReplica
	ahead time.Duration
}

type itsReplica struct{ *Plane }

func newKeeper(p *Plane, secrets leader.Vault) *keeper {
	p.LeaderVault = secrets
	k := &keeper{Leader: p.newLeader(""), itsReplica: itsReplica{p}}
	k.Refiller.Stages.Now = func() time.Time { return time.Now().Add(k.ahead) }
	return k
}

// turnBack makes every slot that the leader has seen older.
func (k *keeper) turnBack(d time.Duration) { k.ahead += d }

// asPaused returns r as if it had been stored paused.
func asPaused(r lifecycle.Record) (paused lifecycle.Record) {
	if err := json.Unmarshal(append([]byte(`{"state":"paused",`), encode(r)[1:]...), &paused); err != nil {
		panic(err)
	}
	return paused
}

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// forge changes a stored record in a way that no lifecycle.Change would.
func (w *world) forge(c *Plane, id string, change func(*lifecycle.Record)) {
	row := must(c.Records.StoredRow(w.Context(), w.name, id))(w)
	row.Value = new(*row.Value)
	change(row.Value)
	must(c.Records.Save(w.Context(), row))(w)
}
