# make fuzz        the whole analyzer under libFuzzer, ASan and UBSan, for FUZZ_SECONDS
# make test-fuzz   a short seeded run, in which only the reader is built a second time

FUZZ_CXX     ?= clang++
FUZZ_SECONDS ?= 600
SANITIZE     := -fsanitize=address,undefined -fno-sanitize-recover=all

FUZZ_SOURCES := $(filter-out analyzer/cli/main.cpp,$(ANALYZER_SOURCES))
FUZZ_READER  := $(filter analyzer/read/% analyzer/monitor/ended_image.cpp,$(FUZZ_SOURCES))
instrumented  = $(patsubst %.cpp,$(BUILD)/fuzz/obj/%.o,$(1) tests/fuzz/trace_fuzzer.cpp)
FUZZ_SEEDS   := $(SHIM) $(ANALYZER) \
                $(addprefix $(BUILD)/scenarios/,hangs lock_orders leaks cuda_failures calls crashes limits ranks)

$(BUILD)/fuzz/obj/%.o: %.cpp | check-deps
	@mkdir -p $(@D)
	$(FUZZ_CXX) -std=c++20 -I. $(CPPFLAGS) -gline-tables-only -gdwarf-4 -MMD -MP $(ANALYZER_FLAGS) $(SANITIZE) \
	    -fsanitize=fuzzer-no-link -D_GLIBCXX_ASSERTIONS $(FUZZ_FLAGS) -c $< -o $@

$(BUILD)/fuzz/analyzer: $(call instrumented,$(FUZZ_SOURCES))
$(BUILD)/fuzz/reader: $(call instrumented,$(FUZZ_READER)) \
                      $(patsubst %.cpp,$(BUILD)/obj/%.o,$(filter-out $(FUZZ_READER),$(FUZZ_SOURCES)))
$(BUILD)/fuzz/analyzer $(BUILD)/fuzz/reader: $(PAGE_ASSETS)
	$(FUZZ_CXX) $(LDFLAGS) $(SANITIZE) -fsanitize=fuzzer $^ $(ANALYZER_LIBS) -o $@

.PHONY: fuzz-deps fuzz test-fuzz
fuzz-deps:
	@scripts/deps.sh build fuzz

fuzz: fuzz-deps
	@$(MAKE) -s -j$(JOBS) $(FUZZ_SEEDS) $(BUILD)/fuzz/analyzer
	python3 tests/fuzz/run.py $(BUILD) analyzer -max_total_time=$(FUZZ_SECONDS)

test-fuzz: fuzz-deps
	@$(MAKE) -s -j$(JOBS) $(BUILD)/fuzz/reader
	python3 tests/fuzz/run.py $(BUILD) reader -seed=1 -runs=600

-include $(patsubst %.o,%.d,$(call instrumented,$(FUZZ_SOURCES)))
