package: model
output: model.gen.go
generate:
  models: true
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  additional-initialisms: [MB]
  prefer-skip-optional-pointer: true
  prefer-skip-optional-pointer-with-omitzero: true
