# Included by the top-level Makefile.

-include tests/simulated/build.mk

# Catch2 3 is a library with a main; Catch2 2 is a header, and tests/unit/main.cpp supplies the main.
CATCH_LIBS   = $(shell pkg-config --libs catch2-with-main 2>/dev/null)
TEST_FLAGS  := $(call package_flags,catch2) $(CUDA_FLAGS)

UNIT_TESTS   := $(BUILD)/tests/unit
UNIT_OBJECTS := $(patsubst %.cpp,$(BUILD)/obj/%.o,$(wildcard tests/unit/*.cpp))
# Parts of the shim that stand alone.
UNIT_SHIM    := $(addprefix $(BUILD)/obj/shim/system/,address_map.o next_symbol.o)

$(UNIT_OBJECTS): $(BUILD)/obj/%.o: %.cpp | check-deps
	@mkdir -p $(@D)
	$(COMPILE) -O0 $(ANALYZER_FLAGS) $(TEST_FLAGS) -c $< -o $@

$(UNIT_TESTS): $(UNIT_OBJECTS) $(UNIT_SHIM) $(filter-out $(BUILD)/obj/analyzer/cli/%,$(ANALYZER_OBJECTS))
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) $^ $(ANALYZER_LIBS) $(CATCH_LIBS) -pthread -ldl -o $@

# Built as users' programs are: optimized, and with no frame pointers.
PROGRAM_FLAGS  = -std=c++20 -I. -O2 -g -fomit-frame-pointer $(WARNINGS) $(CUDA_FLAGS) -MMD -MP -MF $@.d -pthread
SIMULATED_LIBS = -L$(BUILD)/simulated -Wl,-rpath,'$$ORIGIN/../simulated' -Wl,--as-needed -lcublas -lcudart -lcuda

SCENARIOS := $(patsubst tests/scenarios/%.cpp,$(BUILD)/scenarios/%,$(wildcard tests/scenarios/*.cpp))
PLUGINS   := $(patsubst tests/scenarios/plugins/%.cpp,$(BUILD)/scenarios/%.so,$(wildcard tests/scenarios/plugins/*.cpp))
EXAMPLES  := $(patsubst docs/examples/%.cpp,$(BUILD)/examples/%,$(wildcard docs/examples/*.cpp))
BENCHES   := $(patsubst tests/bench/%.cpp,$(BUILD)/bench/%,$(wildcard tests/bench/*.cpp))
DEMO_PROGRAMS := $(EXAMPLES)

define link_program
	@mkdir -p $(@D)
	$(CXX) $(PROGRAM_FLAGS) $(1) $< $(SIMULATED_LIBS) -ldl -o $@
endef

$(SCENARIOS): $(BUILD)/scenarios/%: tests/scenarios/%.cpp | $(SIMULATED)
	$(call link_program)
$(PLUGINS): $(BUILD)/scenarios/%.so: tests/scenarios/plugins/%.cpp | $(SIMULATED)
	$(call link_program,-shared -fPIC)
$(EXAMPLES): $(BUILD)/examples/%: docs/examples/%.cpp | $(SIMULATED)
	$(call link_program)
$(BENCHES): $(BUILD)/bench/%: tests/bench/%.cpp | $(SIMULATED)
	$(call link_program)

.PHONY: test-programs bench-programs
test-programs: $(UNIT_TESTS) $(SCENARIOS) $(PLUGINS) $(EXAMPLES)
bench-programs: $(BENCHES)

-include tests/clients/build.mk tests/gpu/build.mk
-include $(UNIT_OBJECTS:.o=.d) $(addsuffix .d,$(SCENARIOS) $(PLUGINS) $(EXAMPLES) $(BENCHES))
