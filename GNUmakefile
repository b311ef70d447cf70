# Each target installs what it lacks, and says so. `make help` lists them.

export CGO_ENABLED := 0
export PATH := $(CURDIR)/.cache/go/bin:$(PATH):$(CURDIR)/.cache/bin:/usr/sbin:/sbin

PKG ?= ./...
RUN ?= .
BENCH ?= .
VMM ?= qemu

# Through env, because some versions of make look for a program on the PATH they started with.
GO := env go
# Tests compile as you and run as root, since they make namespaces and VMs.
GO_TEST := YURT_TEST_BIN="$(CURDIR)/bin" $(GO) test -exec "'$(CURDIR)/scripts/as-root'" -count=1

.PHONY: help run build release test test-unit test-slow test-firecracker bench generate lint setup setup-tests
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' GNUmakefile

run: setup build ## Start yurt, run a first sandbox, and say what to try next
	@scripts/as-root bin/yurt dev -- scripts/first-sandbox

build: ## Build bin/yurt and, on Linux, bin/nomad-driver-yurt and bin/yurt-guest
	@scripts/setup go
	$(GO) build -o bin/ $(if $(filter Linux,$(shell uname -s)),./cmd/...,./cmd/yurt)

release: ## Write an archive, a .deb and their checksums into dist/; VERSION and GOARCH choose
	@scripts/setup go
	scripts/release

test: setup-tests build ## Run the tests; PKG=./e2e and RUN=TestName narrow it
	$(GO_TEST) -timeout 60m -run '$(RUN)' $(PKG)

# By default the race detector would sleep for a second as each package's tests end.
test-unit: ## Run the quick tests under the race detector and 1,000 seeds of the simulation, with no root, Nomad, Vault or VM
	@scripts/setup go gcc
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO) test -short -race -vet=off -timeout 10m -run '$(RUN)' $$($(GO) list $(PKG) | grep -Ev '/e2e(/|$$)')
	$(GO) test -count=1 -run '^TestSeeds$$' ./internal/sim -seeds 1000

test-slow: setup-tests build ## Run the few tests that CI has no time for
	YURT_TEST_SLOW=1 $(GO_TEST) -timeout 3h -run '^TestSlow' ./e2e

test-firecracker: setup build ## Test on real Firecracker, or say why that cannot be done here
	scripts/test-firecracker

bench: setup-tests build ## Run the benchmarks; PKG and BENCH narrow it, and VMM=firecracker gives the table of goals
ifeq ($(VMM),firecracker)
	scripts/bench-firecracker '$(BENCH)'
else
	$(GO_TEST) -timeout 60m -p 1 -run '^$$' -bench '$(BENCH)' $(PKG)
endif

generate: ## Make the generated code anew
	@scripts/setup go buf
	$(GO) generate ./...

lint: ## Run the linters
	@scripts/setup go lint
	@scripts/lint

setup: ## Install what running yurt needs, and run nothing
	@scripts/setup host go nomad vault firecracker

setup-tests: setup
	@scripts/setup-sdks
	@scripts/setup-servers
