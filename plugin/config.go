package plugin

import (
	"fmt"
	"reflect"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// Config is a config block that Nomad has checked against its schema.
type Config []byte

// Decode fills a struct of the type that the schema came from. What was not set becomes zero.
func (c Config) Decode(into any) error {
	if len(c) == 0 {
		return nil
	}
	var handle codec.MsgpackHandle
	handle.RawToString = true
	return codec.NewDecoderBytes(c, &handle).Decode(into)
}

// schemaOf derives the schema from the struct that it is decoded into, so the two cannot drift apart.
// A pointer to a struct is a block, and a slice of structs is a block that may repeat.
func schemaOf(config reflect.Type) *wire.Spec {
	fields := map[string]*wire.Spec{}
	for field := range config.Fields() {
		name := field.Tag.Get("codec")
		spec := &wire.Spec{}
		switch kind := field.Type.Kind(); {
		case kind == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct:
			spec.Kind = &wire.Spec_Block_{Block: &wire.Spec_Block{Name: name, Body: schemaOf(field.Type.Elem())}}
		case kind == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			spec.Kind = &wire.Spec_Blocks_{Blocks: &wire.Spec_Blocks{Name: name, Body: schemaOf(field.Type.Elem())}}
		default:
			spec.Kind = &wire.Spec_Attribute_{Attribute: &wire.Spec_Attribute{
				Name: name, Type: hclType(field.Type), Required: field.Tag.Get("required") == "true",
			}}
		}
		fields[name] = spec
	}
	return &wire.Spec{Kind: &wire.Spec_Object_{Object: &wire.Spec_Object{Fields: fields}}}
}

func hclType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "bool"
	case reflect.Int:
		return "number"
	case reflect.Slice:
		return "list(" + hclType(t.Elem()) + ")"
	default:
		panic(fmt.Sprintf("plugin: HCL has no type for %s", t))
	}
}
