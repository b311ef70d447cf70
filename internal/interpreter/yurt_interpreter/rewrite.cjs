// Turns a cell into a script that gives a promise of the cell's last expression. The cell may
// await and import, and what it declares is to be global, so the next cell can use it or declare it again.
'use strict'
const acorn = require('/usr/share/nodejs/acorn')

function namesIn(pattern) {
  switch (pattern?.type) {
    case 'Identifier':
      return [pattern.name]
    case 'ObjectPattern':
      return pattern.properties.flatMap((property) => namesIn(property.value ?? property))
    case 'ArrayPattern':
      return pattern.elements.flatMap(namesIn)
    default: // one with a default, the rest, or a hole
      return pattern ? namesIn(pattern.left ?? pattern.argument) : []
  }
}

function rewrite(code) {
  const { body } = acorn.parse(code, { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowImportExportEverywhere: true })
  const source = (node) => code.slice(node.start, node.end)
  const globals = []
  let hoisted = ''

  function statement(node) {
    switch (node.type) {
      case 'VariableDeclaration':
        globals.push(...node.declarations.flatMap(({ id }) => namesIn(id)))
        return `;void (${node.declarations.map((d) => (d.init || node.kind === 'var' ? source(d) : `${source(d)} = undefined`))});`
      case 'ClassDeclaration':
        globals.push(node.id.name)
        return `;${node.id.name} = ${source(node)};`
      case 'FunctionDeclaration':
        // Under another name, so that callers in this cell also find a later cell's version.
        globals.push(node.id.name)
        hoisted += `${node.id.name} = Object.defineProperty(${node.id.name}$, 'name', { value: '${node.id.name}' });`
        return `${code.slice(node.start, node.id.end)}$${code.slice(node.id.end, node.end)}`
      case 'ImportDeclaration': {
        globals.push(...node.specifiers.map(({ local }) => local.name))
        const member = (s) => (s.type === 'ImportNamespaceSpecifier' ? '' : `[${JSON.stringify(s.imported?.name ?? s.imported?.value ?? 'default')}]`)
        const bindings = node.specifiers.map((s) => `${s.local.name} = module$${member(s)};`)
        return `;await import(${source(node.source)}).then((module$) => {${bindings.join('')}});`
      }
      case 'ExportNamedDeclaration':
        // Nothing imports a cell, but code that was written as a module should run.
        return node.declaration ? statement(node.declaration) : ';'
      case 'ExpressionStatement':
        return node === body.at(-1) ? `;return (${source(node.expression)});` : source(node)
      default:
        return source(node)
    }
  }

  // Every statement stays on its line, for tracebacks.
  const lines = (text) => text.split('\n').length
  let script = ''
  let end = 0
  for (const node of body) {
    const text = statement(node)
    script += code.slice(end, node.start) + text + '\n'.repeat(Math.max(0, lines(source(node)) - lines(text)))
    end = node.end
  }
  return { globals, script: `(async () => {${hoisted}${script}\n})()` }
}

module.exports = { rewrite }
