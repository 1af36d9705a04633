# The fuzz targets: see docs/fuzzing.md.  All of them share one instrumented engine.

FUZZ_CC ?= clang-14
FUZZ    := $(BUILD)/fuzz
TARGETS ?= $(basename $(notdir $(wildcard t/fuzz/*.c)))
SECONDS ?= $(shell echo $$((60 * $(or $(MINUTES),1))))

FUZZ_OWN    := $(wildcard t/fuzz/*.c t/fuzz/support/*.c)
FUZZ_SHARED := $(filter-out %/mutate.c,$(wildcard t/fuzz/support/*.c))
FUZZ_ENGINE := $(filter-out ngx_kafka_module/controller/quorum% %/crew.c,$(ENGINE)) \
               ngx_kafka_module/controller/quorum_layout.c $(wildcard cli/verify*.c) \
               plugins/jwt/token.c plugins/jwt/keys.c

# support/steady.c stands in for these, so that an input always takes the same path.
FUZZ_STEADY := clock_gettime usleep getrandom arc4random_uniform RAND_bytes \
               uuid_generate_random PKCS5_PBKDF2_HMAC syncfs posix_fallocate fstat mmap
FUZZ_FLAGS  := -O1 -gline-tables-only -fno-omit-frame-pointer -Wno-missing-field-initializers \
               -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_GUIDE  := -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth \
               $(foreach name,$(FUZZ_STEADY),-D$(name)=fuzz_$(name))

fuzz_objects = $(1:%.c=$(FUZZ)/obj/%.o)

.PHONY: fuzz fuzz-brief fuzz-coverage
.PRECIOUS: $(FUZZ)/obj/%.o

$(FUZZ)/obj/%.o: %.c t/fuzz/fuzz.mk
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(C_FLAGS) $(FUZZ_FLAGS) $(if $(filter t/%,$<),,$(FUZZ_GUIDE)) \
	    -MMD -MP -c -o $@ $<

$(FUZZ)/libfuzzed.a: $(call fuzz_objects,$(FUZZ_SHARED) $(FUZZ_ENGINE))
	@rm -f $@ && $(AR) rcsT $@ $^

$(FUZZ)/bin/%: $(FUZZ)/obj/t/fuzz/%.o $(FUZZ)/libfuzzed.a
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) \
	    $(LIBS) -lcjose -ljansson

# Their inputs are scripts, which have a mutator of their own.
$(addprefix $(FUZZ)/bin/,requests proxy peers metadata): $(FUZZ)/obj/t/fuzz/support/mutate.o

-include $(shell find $(FUZZ)/obj -name '*.d' 2>/dev/null)

$(FUZZ)/%.long: $(FUZZ)/bin/% FORCE
	@t/fuzz/run.sh $(FUZZ) $* long $(SECONDS)

$(FUZZ)/%.brief: $(FUZZ)/bin/% FORCE
	@t/fuzz/run.sh $(FUZZ) $* brief

.SECONDARY: $(TARGETS:%=$(FUZZ)/bin/%)

fuzz:
	@scripts/deps.sh build test
	@$(MAKE) -k $(TARGETS:%=$(FUZZ)/%.long)

fuzz-brief: $(TARGETS:%=$(FUZZ)/%.brief)

fuzz-coverage: $(TARGETS:%=$(FUZZ)/bin/%)
	@for target in $(TARGETS); do t/fuzz/run.sh $(FUZZ) $$target coverage || exit; done

C_FILES += $(FUZZ_OWN)
SCRIPTS += t/fuzz/run.sh
