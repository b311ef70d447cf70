package snapshot

import (
	"bytes"
	"io"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// saveLargeMemory stores many packs of bulk data, and then one of scattered pages, whose name it returns too.
func saveLargeMemory(t *testing.T, p *process) (v *vm, scattered string) {
	v = p.boot(1)
	v.state[Memory] = make([]byte, 1024*page)
	_, _ = v.random.Read(v.state[Memory])
	must(v.save(t.Context(), Info{Kind: Manual}))(t)
	for n := 0; n < 1024; n += 200 {
		v.page(Memory, n)[0]++
		v.dirty[Memory][n] = true
	}
	must(v.save(t.Context(), Info{Kind: Manual}))(t)
	return v, v.Head().layers[Memory].Extents[0].Frame.Pack
}

func TestALargeMemoryOpensBeforeItIsFetched(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	saved, scattered := saveLargeMemory(t, r.process())
	node := r.process()
	v := node.boot(2)
	must(v.Load(ctx, saved.Head().ID))(t)
	reader, backlog, err := v.OpenMemory(ctx)
	ok(t, err)
	defer reader.Close()
	if fetched := len(reader.Packs) - len(backlog.Packs); fetched > len(reader.Packs)/4 || reader.Packs[scattered].File == nil {
		t.Errorf("%d of %d packs were fetched; the one of scattered pages among them: %t", fetched, len(reader.Packs), reader.Packs[scattered].File != nil)
	}

	fetcher := must(node.Fetcher(node.cache, backlog))(t)
	for _, name := range fetcher.Packs() {
		file := must(fetcher.Open(ctx, name))(t)
		reader.Packs[name] = layer.Pack{File: file, Key: reader.Packs[name].Key}
		if want := must(io.ReadAll(io.NewSectionReader(file, 5, 10)))(t); !bytes.Equal(must(fetcher.Range(ctx, name, 5, 10))(t), want) {
			t.Errorf("a range of %s differs from the pack", name)
		}
	}
	got := make([]byte, reader.Size())
	if must(reader.ReadAt(got, 0))(t); !bytes.Equal(got, saved.state[Memory]) {
		t.Error("the memory is not what was saved")
	}
	_, openErr := fetcher.Open(ctx, scattered)
	if _, rangeErr := fetcher.Range(ctx, scattered, 0, 1); openErr == nil || rangeErr == nil {
		t.Errorf("a pack outside the backlog gave %v and %v", openErr, rangeErr)
	}

	node.wipeCache(t)
	lost := tenant + "/" + packsFolder + fetcher.Packs()[0]
	r.set(lost, nil)
	_, _, err = v.OpenMemory(ctx)
	wantFault(t, err, fault.SnapshotDamaged, lost)
}

func TestPagesThatAreDirtyAndUnchangedAreNotStored(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	node := r.process()
	v, _ := saveLargeMemory(t, node)
	touchAll := func() {
		for n := range 1024 {
			v.dirty[Memory][n] = true
		}
		v.page(Memory, 7)[page-1]++
		clear(v.page(Memory, 9))
	}
	touchAll()
	id := must(v.save(ctx, Info{Kind: Manual}))(t)
	if stored := v.Head().Stored; stored > 64*page { // compaction adds a little
		t.Errorf("one changed page took %d bytes", stored)
	}
	r.wantRestores(map[string]state{id: v.state})

	// With nothing to compare against, all is stored.
	node.wipeCache(t)
	touchAll()
	r.wantRestores(map[string]state{must(v.save(ctx, Info{Kind: Manual}))(t): v.state})
}

func TestZeroedMemoryIsDroppedUnlessItIsWrittenAgain(t *testing.T) {
	r := newRig(t)
	v, _ := saveLargeMemory(t, r.process())
	clear(v.state[Memory][:5*page])
	clear(v.state[Memory][6*page : 1000*page])
	m := must(v.Save(t.Context(), Info{Kind: Manual}, nil, Change{
		Layer: Memory, Size: 1024 * page, Zeroed: []layer.Extent{{Length: 1000 * page}},
		Runs: func(write func(int64, []byte) error) error { return write(5*page, v.page(Memory, 5)) }, // as it was before
	}))(t)
	r.wantRestores(map[string]state{m.ID: v.state})
	if len(m.packs) > 5 {
		t.Errorf("25 pages depend on %d packs", len(m.packs))
	}
}
