// Turns TypeScript cells into JavaScript, without checking their types.
'use strict'
const { Buffer } = require('node:buffer')
const { spawnSync } = require('node:child_process')
const { SourceMap } = require('node:module')

const options = [
  '--loader=ts',
  '--target=node20',
  '--charset=utf8',
  '--color=false',
  '--log-level=error',
  '--sourcemap=inline',
  '--sources-content=false',
  // An import that this cell does not use may be for the next one.
  '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}',
]
const mapComment = '//# sourceMappingURL=data:application/json;base64,'
const maps = new Map() // by the names of cells

function compile(code, name) {
  const { error, signal, status, stdout, stderr } = spawnSync('/usr/bin/esbuild', [...options, `--sourcefile=${name}`], {
    input: code,
    encoding: 'utf8',
    maxBuffer: Infinity,
  })
  if (error || signal) throw error ?? new Error(`the TypeScript compiler got ${signal}`)
  if (status !== 0) {
    const refusal = new SyntaxError(/\[ERROR\] (.*)/.exec(stderr)?.[1] ?? stderr)
    refusal.stack = `SyntaxError: ${stderr.replace(/^.*?\[ERROR\] /, '').trimEnd()}`
    throw refusal
  }
  const end = stdout.lastIndexOf(mapComment)
  maps.set(name, new SourceMap(JSON.parse(Buffer.from(stdout.slice(end + mapComment.length), 'base64'))))
  return stdout.slice(0, end)
}

// Gives a traceback the lines of the cells as they were written, since the compiler lays them out anew.
function withSourceLines(traceback) {
  return traceback.replace(/(cell-\d+):(\d+):\d+/g, (place, name, line) => {
    const original = maps.get(name)?.findEntry(line - 1, Infinity).originalLine
    return original === undefined ? place : `${name}:${original + 1}`
  })
}

module.exports = { compile, withSourceLines }
