package plugin

import (
	"reflect"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

type exampleRule struct {
	Host string `codec:"host" required:"true"`
}

type exampleConfig struct {
	Name  string        `codec:"name"`
	Count int           `codec:"count"`
	On    bool          `codec:"on"`
	Args  []string      `codec:"args"`
	First *exampleRule  `codec:"first"`
	Rules []exampleRule `codec:"rule"`
}

func TestSchemaFollowsTheStruct(t *testing.T) {
	fields := schemaOf(reflect.TypeFor[exampleConfig]()).GetObject().GetFields()
	for name, want := range map[string]string{"name": "string", "count": "number", "on": "bool", "args": "list(string)"} {
		if got := fields[name].GetAttribute(); got.GetName() != name || got.GetType() != want || got.GetRequired() {
			t.Errorf("%s is %v, want an optional %s", name, got, want)
		}
	}
	if !fields["first"].GetBlock().GetBody().GetObject().GetFields()["host"].GetAttribute().GetRequired() {
		t.Errorf("first is %v, want a block with a required host", fields["first"])
	}
	if fields["rule"].GetBlocks().GetName() != "rule" {
		t.Errorf("rule is %v, want a block that may repeat", fields["rule"])
	}
}

func TestDecodeTakesNomadsMsgpack(t *testing.T) {
	encode := func(value map[string]any) (config Config) {
		codec.NewEncoderBytes((*[]byte)(&config), new(codec.MsgpackHandle)).MustEncode(value)
		return config
	}
	// Nomad sends nil for all that is not set.
	var got exampleConfig
	err := encode(map[string]any{"name": "a", "count": 3, "on": nil, "args": nil, "first": nil, "rule": []any{map[string]any{"host": "h"}}}).Decode(&got)
	if want := (exampleConfig{Name: "a", Count: 3, Rules: []exampleRule{{"h"}}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	// It sends a fraction as a string.
	if err := encode(map[string]any{"count": "0.1"}).Decode(&got); err == nil {
		t.Errorf("a fraction became %d", got.Count)
	}
}
