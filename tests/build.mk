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
SIMULATED_LIBS = -L$(BUILD)/simulated -Wl,-rpath,'$$ORIGIN/../simulated' -Wl,--as-needed -lcudnn -lcublasLt -lcublas -lcudart -lcuda

SCENARIOS := $(patsubst tests/scenarios/%.cpp,$(BUILD)/scenarios/%,$(wildcard tests/scenarios/*.cpp))
PLUGINS   := $(patsubst tests/scenarios/plugins/%.cpp,$(BUILD)/scenarios/%.so,$(wildcard tests/scenarios/plugins/*.cpp))
EXAMPLES  := $(patsubst docs/examples/%.cpp,$(BUILD)/examples/%,$(wildcard docs/examples/*.cpp))
BENCHES   := $(patsubst tests/bench/%.cpp,$(BUILD)/bench/%,$(wildcard tests/bench/*.cpp))
DEMO_PROGRAMS := $(EXAMPLES)

define link_program
	@mkdir -p $(@D)
	$(CXX) $(PROGRAM_FLAGS) $(1) $< $(2) $(SIMULATED_LIBS) -ldl -o $@
endef

$(SCENARIOS): $(BUILD)/scenarios/%: tests/scenarios/%.cpp | $(SIMULATED)
	$(call link_program)
$(PLUGINS): $(BUILD)/scenarios/%.so: tests/scenarios/plugins/%.cpp | $(SIMULATED)
	$(call link_program,-shared -fPIC $(PLUGIN_FLAGS))
$(BUILD)/scenarios/tls_descriptor.so: PLUGIN_FLAGS = -mtls-dialect=gnu2
$(BUILD)/scenarios/unversioned.so: PLUGIN_FLAGS = -nostdlib -fno-stack-protector -fno-exceptions
$(EXAMPLES): $(BUILD)/examples/%: docs/examples/%.cpp | $(SIMULATED)
	$(call link_program)
$(BENCHES): $(BUILD)/bench/%: tests/bench/%.cpp | $(SIMULATED)
	$(call link_program)

# One client, reaching CUDA in each of the ways that a build can choose.
CLIENT   := tests/scenarios/plugins/cuda_client.cpp
VARIANTS := $(addprefix $(BUILD)/scenarios/cuda_client_,static.so 12.so per_thread.so own_copy.so)
$(BUILD)/scenarios/cuda_client_static.so: CLIENT_FLAGS = $(BUILD)/simulated/libcudart_static.a -Wl,--exclude-libs,ALL
$(BUILD)/scenarios/cuda_client_12.so: CLIENT_FLAGS = $(BUILD)/simulated/libcudart.so.12
$(BUILD)/scenarios/cuda_client_per_thread.so: CLIENT_FLAGS = -DCUDA_API_PER_THREAD_DEFAULT_STREAM
$(BUILD)/scenarios/cuda_client_own_copy.so: CLIENT_FLAGS = $(BUILD)/simulated/libcudart-copy.so.13
$(VARIANTS): $(CLIENT) | $(SIMULATED) $(BUILD)/simulated/libcudart-copy.so.13
	$(call link_program,-shared -fPIC,$(CLIENT_FLAGS))

BUNDLE := $(BUILD)/scenarios/bundles_a_runtime.so
$(BUNDLE): private PLUGIN_FLAGS = -Wl,--no-as-needed,-rpath,'$$ORIGIN' $(BUILD)/simulated/libcudart-copy.so.13 -L$(@D) -l:cuda_client.so
$(BUNDLE): | $(BUILD)/simulated/libcudart-copy.so.13 $(BUILD)/scenarios/cuda_client.so

# As a wheel bundles it: another soname, and the same symbol versions. Like NVIDIA's, it can be unloaded.
$(BUILD)/simulated/libcudart-copy.so.13: STAYS_LOADED =
$(BUILD)/simulated/libcudart-copy.so.13: $(SIMULATED_RUNTIME)
	$(call link_simulated,libcudart.so.13,cuda[A-Z]*; __cuda*)

# With NCCL inside the program, where no hook sees its calls.
STATIC_RANKS := $(BUILD)/scenarios/ranks_static
$(STATIC_RANKS): tests/scenarios/ranks.cpp $(call simulated_objects,nccl) | $(SIMULATED)
	$(call link_program,,$(call simulated_objects,nccl))

.PHONY: test-programs bench-programs
test-programs: $(UNIT_TESTS) $(SCENARIOS) $(PLUGINS) $(VARIANTS) $(STATIC_RANKS) $(EXAMPLES)
bench-programs: $(BENCHES)

-include $(filter-out tests/simulated/%,$(wildcard tests/*/build.mk))
-include $(UNIT_OBJECTS:.o=.d) $(addsuffix .d,$(SCENARIOS) $(PLUGINS) $(EXAMPLES) $(BENCHES))
