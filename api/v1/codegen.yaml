package: v1
output: server.gen.go
generate:
  std-http-server: true
additional-imports:
  - { package: github.com/yurt-sandbox/yurt/api/model, alias: . }
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  prefer-skip-optional-pointer: true
  # OpenAPI cannot say "any method, any path", so New routes this one by hand.
  exclude-operation-ids: [proxyPort]
