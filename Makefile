# make install [PG_CONFIG=...]   build and install into a PostgreSQL
# make installcheck              test what was installed there, on a private server
# make package                   write a tarball and a .deb for that PostgreSQL
# make image                     write an OCI extension image for PostgreSQL 18
# make demo, test, test-all, chaos, bench, example, example-citus [PG=16|17|18|cassert or PG_CONFIG=...]
#                                set up what they need, and run on private servers

EXTENSION := snowflake_ext
VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

# Unless one was named, tools/with-postgres finds or fetches a PostgreSQL.
NAMED_PG_CONFIG := $(PG_CONFIG)
WITH_POSTGRES = PG='$(PG)' PG_CONFIG='$(NAMED_PG_CONFIG)' tools/with-postgres
PG_CONFIG ?= pg_config

MAJOR = $(shell '$(PG_CONFIG)' --version 2>/dev/null | sed 's/^PostgreSQL \([0-9]*\).*/\1/')
PKGLIBDIR = $(DESTDIR)$(shell '$(PG_CONFIG)' --pkglibdir)
EXTENSIONDIR = $(DESTDIR)$(shell '$(PG_CONFIG)' --sharedir)/extension

CARGO_TARGET_DIR ?= target
CARGO = PGRX_PG_CONFIG_PATH="$$(command -v '$(PG_CONFIG)')" CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)' cargo
FEATURES = --locked --no-default-features --features pg$(MAJOR)
LIBRARY = $(CARGO_TARGET_DIR)/pg$(MAJOR)/$(EXTENSION).so
PORTABLE := sql/snowflake_portable.sql
SOURCES := Cargo.toml Cargo.lock build.rs arith/Cargo.toml $(PORTABLE) $(shell find src arith/src -name '*.rs')
SHELL_SCRIPTS := sql/assemble tools/build-cassert tools/package tools/with-postgres

.PHONY: all supported install installcheck uninstall package image script lint style clippy run-clippy \
        demo test test-all test-arith test-server chaos bench example example-citus clean

all: supported
	@$(MAKE) --no-print-directory '$(LIBRARY)' LIBRARY='$(LIBRARY)'

# Stops with one line unless its first argument has a value. The others say what is needed, and what to do.
require = $(if $(strip $(1)),,$(error $(EXTENSION) needs $(strip $(2)): $(strip $(3))))

# Where bindgen looks for libclang. LIBCLANG_PATH may name the file itself, and rules out all else.
LIBCLANG_PLACES = $(or $(LIBCLANG_PATH),$(shell "$${LLVM_CONFIG_PATH:-llvm-config}" --prefix 2>/dev/null | sed 's|$$|/lib*|') \
    $(subst :, ,$(LD_LIBRARY_PATH) $(LIBRARY_PATH)) /usr/local/llvm*/lib* \
    $(foreach root,/usr/lib* /usr/local/lib*,$(root) $(root)/* $(root)/*/*))
LIBCLANG = $(shell for place in $(LIBCLANG_PLACES); do \
    for file in "$$place" "$$place"/libclang.so* "$$place"/libclang-[0-9]*.so*; do \
        case $$file in (*/libclang.so* | */libclang-[0-9]*.so*) [ -f "$$file" ] && echo found;; esac; done; done)

supported:
	@$(call require,$(MAJOR),pg_config,\
	    install postgresql-server-dev-NN (RPM: postgresqlNN-devel) or pass PG_CONFIG=/path/to/pg_config)
	@$(call require,$(filter 15 16 17 18,$(MAJOR)),PostgreSQL 15 to 18,pass PG_CONFIG=/path/to/pg_config)

# A file target, so that "make && sudo make install" needs no cargo as root.
$(CARGO_TARGET_DIR)/pg%/$(EXTENSION).so: $(SOURCES)
	@$(call require,$(shell [ -f "$$('$(PG_CONFIG)' --includedir-server)/postgres.h" ] && echo found),\
	    the server's headers,install postgresql-server-dev-$(MAJOR) (RPM: postgresql$(MAJOR)-devel))
	@$(call require,$(LIBCLANG),libclang,install libclang-dev (RPM: clang-devel) or correct LIBCLANG_PATH)
	@$(call require,$(shell command -v cargo 2>/dev/null),cargo,install Rust from https://rustup.rs and run make without sudo)
	$(CARGO) build --release $(FEATURES) $(BUILD_FLAGS)
	install -D -m 755 '$(CARGO_TARGET_DIR)/release/lib$(EXTENSION).so' '$@'

install: all
	install -D -m 755 '$(LIBRARY)' '$(PKGLIBDIR)/$(EXTENSION).so'
	install -D -m 644 -t '$(EXTENSIONDIR)' $(EXTENSION).control sql/$(EXTENSION)--*.sql $(PORTABLE)
	sh sql/assemble >'$(EXTENSIONDIR)/$(EXTENSION)--$(VERSION).sql'
	chmod 644 '$(EXTENSIONDIR)/$(EXTENSION)--$(VERSION).sql'

installcheck: supported
	PG_CONFIG='$(PG_CONFIG)' tools/with-postgres --test python -m pytest --installed \
	    tests/project/test_docs.py tests/project/test_interface.py tests/project/test_regress.py $(ARGS)

uninstall: supported
	rm -f '$(PKGLIBDIR)/$(EXTENSION).so' '$(EXTENSIONDIR)/$(EXTENSION).control' \
	      '$(EXTENSIONDIR)'/$(EXTENSION)--*.sql '$(EXTENSIONDIR)/$(EXTENSION).licenses' \
	      '$(EXTENSIONDIR)/$(notdir $(PORTABLE))'

package: all
	tools/package '$(PG_CONFIG)' '$(MAJOR)' '$(VERSION)' '$(CARGO_TARGET_DIR)/dist'

image: PG ?= 18
image:
	@$(WITH_POSTGRES) --image python -m tools.image

# The update script and the portable edition are checked in, so that installing needs neither Python nor git.
script:
	$(WITH_POSTGRES) --lint python -m tools.script

lint: style clippy

# The checks that are the same for every version of PostgreSQL. plpgsql_check takes Debian's.
style:
	cargo fmt --all --check
	$(WITH_POSTGRES) --lint sh -c 'python -m tools.script --check && ruff check . \
	    && ruff format --check . && mypy && shellcheck .ci/run $(SHELL_SCRIPTS) \
	    && python -m tools.lint_sql'

clippy:
	$(WITH_POSTGRES) sh -c '$(MAKE) run-clippy PG_CONFIG="$$PG_CONFIG"'

run-clippy: supported
	$(CARGO) clippy --release --workspace --all-targets $(FEATURES) -- -D warnings

demo:
	@$(WITH_POSTGRES) python -m tools.demo examples/demo.sql

example:
	@$(WITH_POSTGRES) python -m tools.demo $(sort $(wildcard examples/orders/*.sql))

example-citus:
	@$(WITH_POSTGRES) python -m tools.citus

# The quick tier, and then everything. The arithmetic's tests run while the others' programs are fetched.
test: TIER = -m 'not slow'
test test-all:
	@$(MAKE) --no-print-directory --jobs=2 test-arith test-server TIER="$(TIER)"

test-arith:
	MAKEFLAGS= cargo test --locked -p snowflake_arith

test-server:
	$(WITH_POSTGRES) --test python -m pytest --numprocesses=2 $(TIER) $(ARGS)

chaos:
	$(WITH_POSTGRES) --test python -m tools.chaos $(ARGS)

bench:
	$(WITH_POSTGRES) python -m tools.bench $(ARGS)

clean:
	rm -rf '$(CARGO_TARGET_DIR)'
