// Runs the cells of the language in argv. Each is a line of JSON on stdin, and gets one on the descriptor in argv.
'use strict'
const fs = require('node:fs')
const { createRequire } = require('node:module')
const process = require('node:process')
const readline = require('node:readline')
const util = require('node:util')
const vm = require('node:vm')
const { rewrite } = require('./rewrite.cjs')
const { compile, withSourceLines } = require('./typescript.cjs')

const answers = Number(process.argv.pop())
const language = process.argv.pop()
const maxJSONLength = 4 << 20

let interrupt = () => {}
process.on('SIGINT', () => interrupt())
process.on('uncaughtException', (error) => console.error('Uncaught', error))
globalThis.require = createRequire(`${process.cwd()}/`)
// So that a cell waits for a slow client, and all that it printed comes before its answer.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)

function evaluate({ code, number }) {
  return new Promise((resolve, reject) => {
    interrupt = () => reject(new Error('interrupted'))
    const cell = `cell-${number}`
    const { globals, script } = rewrite(language === 'typescript' ? compile(code, cell) : code)
    // Some of Node's own, such as crypto, cannot simply be assigned to.
    for (const name of globals) Object.defineProperty(globalThis, name, { value: globalThis[name], writable: true })
    vm.runInThisContext(script, {
      filename: `${process.cwd()}/${cell}`,
      breakOnSigint: true,
      displayErrors: false,
      importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    }).then(resolve, reject)
  })
}

function describeResult(value) {
  if (value === undefined) return undefined
  const result = { 'text/plain': util.inspect(value) }
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      const json = JSON.stringify(value)
      if (json.length <= maxJSONLength) result['application/json'] = JSON.parse(json)
    } catch {
      // It has a cycle or a BigInt, and so only its text.
    }
  }
  return result
}

function describeError(error) {
  if (!(error instanceof Error)) return { name: 'Uncaught', value: util.inspect(error), traceback: '' }
  const ours = (line) => /^\s+at /.test(line) && (line.includes(__dirname) || /node:|acorn|new Promise/.test(line))
  const traceback = String(error.stack).split('\n').filter((line) => !ours(line))
  return { name: String(error.name), value: String(error.message), traceback: withSourceLines(traceback.join('\n')) }
}

// V8 cannot be reseeded, so a clone takes its numbers from the kernel.
function reseed() {
  const device = fs.openSync('/dev/urandom')
  const pool = new Uint32Array(1024)
  let used = pool.length
  Math.random = () => {
    if (used === pool.length) {
      fs.readSync(device, pool)
      used = 0
    }
    return ((pool[used++] >>> 5) * 2 ** 26 + (pool[used++] >>> 6)) / 2 ** 53
  }
}

async function run(cell) {
  if (cell.cloned) reseed()
  Object.assign(process.env, cell.sandbox_env)
  const hidden = Object.keys(cell.call_env).map((name) => [name, process.env[name]])
  Object.assign(process.env, cell.call_env)
  try {
    return { result: describeResult(await evaluate(cell)) }
  } catch (error) {
    return { error: describeError(error) }
  } finally {
    for (const [name, value] of hidden) {
      if (value === undefined) delete process.env[name]
      else process.env[name] = value
    }
  }
}

readline
  .createInterface({ input: process.stdin })
  .on('line', async (line) => fs.writeFileSync(answers, `${JSON.stringify(await run(JSON.parse(line)))}\n`))
  .on('close', () => process.exit())
