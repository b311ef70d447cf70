package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// statesPage takes the table from package lifecycle, and the words from the doc comments of its source in dir.
func statesPage(dir string) (string, error) {
	files, err := filepath.Glob(dir + "/*.go")
	if err != nil {
		return "", err
	}
	var phases strings.Builder
	comments := map[string]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return "", err
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.ValueSpec:
				if name, isPhase := strings.CutPrefix(node.Names[0].Name, "Phase"); isPhase {
					fmt.Fprintf(&phases, "- `%s` %s\n", strings.ToLower(name), afterName(node.Doc))
				}
			case *ast.GenDecl:
				if node.Tok == token.TYPE {
					comments[node.Specs[0].(*ast.TypeSpec).Name.Name] = afterName(node.Doc)
				}
			}
			return true
		})
	}
	var changes strings.Builder
	for _, rule := range lifecycle.Transitions {
		for _, change := range rule.Changes {
			name := reflect.TypeOf(change).Name()
			fmt.Fprintf(&changes, "| `%s` | %s | It %s |\n", name, listOf(rule.In), comments[name])
		}
	}
	var events strings.Builder
	for _, rule := range lifecycle.VMTransitions {
		fmt.Fprintf(&events, "| %s | %s | %s |\n", rule.Event, listOf(rule.In), rule.To)
	}
	return fmt.Sprintf(statesText, &phases, &changes, &events), nil
}

func listOf(states any) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(states), "[]"), " ", ", ")
}

// afterName returns a doc comment as one line, without the name that it starts with.
func afterName(doc *ast.CommentGroup) string {
	_, text, _ := strings.Cut(strings.Join(strings.Fields(doc.Text()), " "), " ")
	return text
}

const statesText = `# Phases and transitions

The control plane keeps a record of each sandbox, and the record is always in one phase. The [API](api.md) shows fewer states than this.
"The leader" is the code's name for the [keeper](glossary.md).

## Phases

%s
## Transitions

Only these changes move a record to another phase. Each is refused in a phase that is not listed.

| Change | Allowed in | Effect |
|---|---|---|
%s
## A VM on its node

A sandbox has a new VM each time that it is resumed. Its node keeps that VM's [own state](../internals/architecture.md#a-sandboxs-life).

| Event | Allowed in | Leads to |
|---|---|---|
%s`
