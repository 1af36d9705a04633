# The module is built by nginx's own build system, from "config".  The engine is also
# compiled apart, with no nginx header in reach, for the unit tests and ngx-kafka.

BUILD     ?= build
NGINX_SRC ?= /usr/share/nginx/src
CFLAGS    ?= -O2 -g -fstack-protector-strong -D_FORTIFY_SOURCE=2
LDFLAGS   ?=
PORT      ?= 9092
PREFIX    ?= /usr/local
MODULES   ?= $(PREFIX)/lib/nginx/modules

# End-to-end tests mostly wait, so this many files of them run at a time.
TESTERS   ?= 3

JOBS      := $(shell nproc)
MAKEFLAGS += --no-print-directory $(if $(filter 0,$(MAKELEVEL)),-j$(JOBS))

WARNINGS := -Wall -Wextra -Werror
C_FLAGS  := -std=c11 -D_GNU_SOURCE $(WARNINGS) -I. -Ingx_kafka_module -Iplugins
LIBS     := -lcrypto -lz -lzstd -llz4 -lsnappy -lxxhash -lisal -luuid -lpcre2-8 -lcrypt -lm -pthread
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
            -fno-omit-frame-pointer

GLUE    := $(wildcard ngx_kafka_module/nginx/*.c)
STORAGE := $(wildcard storage/*.c)
BUILTIN := $(wildcard plugins/acl/*.c plugins/password/*.c)
ENGINE  := $(filter-out $(GLUE),$(wildcard ngx_kafka_module/*/*.c)) $(STORAGE) $(BUILTIN)
LOADED  := $(filter-out $(BUILTIN),$(wildcard plugins/*/*.c))
HEADERS := $(shell find ngx_kafka_module storage plugins -name '*.h' -o -name '*.def')
PAGE    := $(wildcard ngx_kafka_module/status/page.*)
CLI     := $(wildcard cli/*.c)
SUPPORT := $(wildcard t/unit/support/*.c)
UNITS   := $(wildcard t/unit/test_*.c)
SIM     := $(wildcard t/unit/simulation/*.c)
PROBES  := $(wildcard t/e2e/*.c)
BENCH   := $(wildcard t/bench/*.c)
SCRIPTS := config .ci/run $(wildcard scripts/*.sh)

objects = $(1:%.c=$(BUILD)/obj/%.o)

PLUGINS   := $(sort $(patsubst plugins/%/,$(BUILD)/plugins/kafka_%.so,$(dir $(LOADED))))
http_LIBS := -lcurl -ljansson -lcrypto
jwt_LIBS  := -lcjose -lcurl -ljansson -lcrypto
pam_LIBS  := -lpam

MODULE := $(BUILD)/ngx_stream_kafka_module.so
NGINX  := $(BUILD)/nginx
VENV   := build/venv/bin
PYTEST := KAFKA_BUILD=$(abspath $(BUILD)) $(VENV)/pytest \
          --numprocesses=$(TESTERS) --dist=loadfile

.PHONY: all install deb deps test-deps run run-cluster unit e2e test test-all sanitize faults soak \
        lint bench clean FORCE
.PRECIOUS: $(BUILD)/obj/%.o $(BUILD)/t/% $(BUILD)/t/bench/%

all: $(MODULE) $(PLUGINS) $(BUILD)/ngx-kafka

# Rewritten only when the flags or the set of files change.
$(BUILD)/recipe: FORCE
	@mkdir -p $(@D)
	@echo '$(CURDIR) $(CFLAGS) $(LDFLAGS) $(sort $(GLUE) $(ENGINE) $(HEADERS))' >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

# nginx adds -W -Wall -Werror itself; given here, they would fail its feature tests.
$(NGINX)/objs/Makefile: Makefile config $(PAGE) $(BUILD)/recipe $(NGINX_SRC)/src/core/nginx.h
	rm -rf $(NGINX)
	cp -r $(NGINX_SRC) $(NGINX)
	cd $(NGINX) && { CFLAGS= ./configure --with-compat --with-threads --with-stream \
	    --with-stream_ssl_module \
	    --with-cc-opt='$(CFLAGS)' --with-ld-opt='$(LDFLAGS)' \
	    --add-dynamic-module='$(CURDIR)' >configure.log 2>&1 \
	    || { tail -n 3 configure.log; exit 1; }; }

$(NGINX_SRC)/src/core/nginx.h:
	@echo "nginx's headers are not in $(NGINX_SRC); run \"make deps\"" >&2; exit 1

# Moved into place, since a running nginx has the old file mapped.
$(MODULE): $(NGINX)/objs/Makefile $(GLUE) $(ENGINE) $(HEADERS)
	MAKEFLAGS= $(MAKE) -s -j$(JOBS) -C $(NGINX) -f objs/Makefile modules
	cp $(NGINX)/objs/$(@F) $@.new && mv $@.new $@

# A plugin sees no header of the project but kafka_plugin.h.
.SECONDEXPANSION:
$(BUILD)/plugins/kafka_%.so: $$(wildcard plugins/%/*) plugins/kafka_plugin.h
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE $(WARNINGS) -Iplugins $(CFLAGS) $(LDFLAGS) -shared -fPIC \
	    -fvisibility=hidden -o $@.new $(filter %.c,$^) $($*_LIBS) -pthread && mv $@.new $@

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/libengine.a: $(call objects,$(ENGINE))
	@rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/ngx-kafka: $(call objects,$(CLI)) $(BUILD)/libengine.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/t/%: $(BUILD)/obj/t/%.o $(call objects,$(SUPPORT)) $(BUILD)/libengine.a
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBS) -lraft -luv -lcmocka

# These stand in for parts of the engine, so no other test may link them.
$(BUILD)/t/unit/test_simulation: $(call objects,$(SIM) cli/verify_partition.c \
    cli/verify_segment.c cli/verify_index.c cli/verify_aborts.c)

$(patsubst %.c,$(BUILD)/%,$(wildcard t/unit/test_log_transactions_*.c)): $(call objects, \
    $(addprefix cli/verify_,partition.c segment.c index.c aborts.c report.c))

$(BUILD)/t/unit/test_log_power: $(call objects, \
    $(addprefix cli/verify_,partition.c segment.c index.c aborts.c))
$(BUILD)/t/unit/test_log_power: LIBS += \
    -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray

$(BUILD)/t/bench/%: $(call objects,t/bench/%.c t/bench/line.c storage/batch.c)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lssl -lcrypto -lisal

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# "install" replaces a file and does not write into it, which a running nginx would not survive.
install: all
	install -D -m 644 -t '$(DESTDIR)$(MODULES)' $(MODULE) $(PLUGINS)
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' $(BUILD)/ngx-kafka
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/man/man1' cli/ngx-kafka.1
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' plugins/kafka_plugin.h

# In a copy, since dpkg-buildpackage writes to the folder above the source.
deb:
	@scripts/deps.sh build package
	rm -rf $(BUILD)/deb $(BUILD)/*.deb && mkdir -p $(BUILD)/deb/source
	cp -r Makefile config README.md cli debian docs ngx_kafka_module plugins storage t $(BUILD)/deb/source
	cd $(BUILD)/deb/source && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign
	cp $(BUILD)/deb/*.deb $(BUILD)

deps:
	@scripts/deps.sh build test lint

test-deps:
	@scripts/deps.sh build test
	@scripts/test-deps.sh

run run-cluster:
	@scripts/deps.sh build
	@$(MAKE) all
	@exec scripts/$@.sh $(BUILD) $(PORT)

unit: $(UNITS:%.c=$(BUILD)/%.run)

$(BUILD)/t/%.run: $(BUILD)/t/% all
	@NGX_KAFKA=$(BUILD)/ngx-kafka $< >$@.log 2>&1 || { cat $@.log; exit 1; }
	@echo "$(<F): $$(grep -c '^\[ *OK ' $@.log) passed"

e2e: all $(PROBES:%.c=$(BUILD)/%)
	$(PYTEST) -m 'not slow' $(TESTS)

# The behaviour tests that "make test" repeats through the proxy.
PROXIED := api_versions metadata coordinators produce fetch fetch_waiting consumer_groups sasl

test: test-deps
	@$(MAKE) unit fuzz-brief
	@$(MAKE) e2e
	@$(MAKE) e2e TESTS='--brokers=proxy-nginx $(PROXIED:%=t/e2e/test_%.py)'

# The stock binary runs the instrumented module.  nginx itself leaks by design.
sanitize: test-deps
	@$(MAKE) unit BUILD=build/sanitize CFLAGS='$(SANITIZE)' LDFLAGS='$(SANITIZE)'
	@KAFKA_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
	    $(MAKE) e2e BUILD=build/sanitize CFLAGS='$(SANITIZE)' LDFLAGS='$(SANITIZE)'

test-all: test
	@scripts/deps.sh package watch
	@scripts/test-deps.sh all
	$(PYTEST) -m slow
	$(PYTEST) --brokers=kafka,kafka3
	$(PYTEST) --brokers=cluster
	$(PYTEST) --brokers=proxy-sni,proxy-port,proxy-nginx
	@$(MAKE) sanitize

FAULTING := KAFKA_BUILD=$(abspath $(BUILD)) PYTHONPATH=t:t/e2e $(VENV)/python -m

faults: test-deps
	@$(MAKE) all
	$(FAULTING) faults $(SEED:%=--seed=%) $(MINUTES:%=--minutes=%) $(ROUNDS:%=--rounds=%) \
	    $(if $(FAULTS),--faults $(FAULTS))

$(BUILD)/t/faults/leak_check.so: t/faults/leak_check.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(CFLAGS) -shared -fPIC -o $@ $<

soak: test-deps
	@$(MAKE) all $(BUILD)/t/faults/leak_check.so
	$(FAULTING) faults.soak $(MINUTES:%=--minutes=%)

bench: test-deps
	@scripts/test-deps.sh bench
	@$(MAKE) all $(BUILD)/t/bench/floor $(BUILD)/t/bench/load
	KAFKA_BUILD=$(abspath $(BUILD)) $(VENV)/python t/bench/bench.py $(WORKLOADS)

C_FILES    := $(GLUE) $(ENGINE) $(CLI) $(SUPPORT) $(SIM) $(UNITS) $(PROBES) $(LOADED) \
              $(BENCH) $(wildcard t/e2e/plugins/*.c t/e2e/fixtures/*.c t/faults/*.c)
NGINX_INCS := $(addprefix -isystem $(NGINX)/,objs src/core src/event src/event/modules \
              src/os/unix src/stream src/http src/http/modules src/http/v2)

# One file at a time: given several, clang-tidy 14 confuses their va_lists.
$(BUILD)/tidy/%.ok: %.c $(HEADERS) .clang-tidy $(NGINX)/objs/Makefile
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(C_FLAGS) $(if $(filter $(GLUE),$<),$(NGINX_INCS)) \
	    >$@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@

include t/fuzz/fuzz.mk

lint:
	@scripts/deps.sh build test lint
	@scripts/test-deps.sh
	clang-format --dry-run --Werror $(C_FILES) $$(find ngx_kafka_module storage plugins cli t -name '*.h')
	@$(MAKE) -k $(C_FILES:%.c=$(BUILD)/tidy/%.ok)
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy
	shellcheck $(SCRIPTS)

clean:
	rm -rf $(addprefix $(BUILD)/,obj t deb *.deb fuzz/obj fuzz/bin tidy nginx plugins sanitize recipe libengine.a ngx-kafka) $(MODULE)
