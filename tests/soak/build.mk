# make test-soak   the no-harm tests that take minutes, or need other programs; see docs/no-harm.md

SOAK_FLAGS = -std=c++20 -I. -O2 -g $(WARNINGS) -pthread
SOAK_FILE := tests/soak/file_in_memory.cpp shim/file/mapped_table.cpp
SOAK_HEADERS := $(wildcard shim/*.h shim/*/*.h)

$(BUILD)/soak/stack_checker.so: tests/soak/stack_checker.cpp $(SOAK_FILE) $(SOAK_HEADERS) \
        $(filter $(BUILD)/obj/shim/stacks/% %/address_map.o %/next_symbol.o %/headroom.o %/clone.o,$(SHIM_OBJECTS))
	@mkdir -p $(@D)
	$(CXX) $(SOAK_FLAGS) $(SHIM_FLAGS) -shared $(filter-out %.h,$^) -Wl,-z,defs,--as-needed -ldl -o $@

$(BUILD)/soak/tables_tsan: tests/soak/tables.cpp shim/ring.cpp shim/site_table.cpp shim/stacks/stack_tree.cpp \
        $(SOAK_FILE) $(SOAK_HEADERS)
	@mkdir -p $(@D)
	$(CXX) $(SOAK_FLAGS) -w -fsanitize=thread -ffunction-sections -Wl,--gc-sections $(filter-out %.h,$^) -o $@

.PHONY: test-soak soak-programs
soak-programs: $(BUILD)/soak/stack_checker.so $(BUILD)/soak/tables_tsan \
               $(addprefix $(BUILD)/scenarios/,many calls first_plugin.so unloadable.so)

test-soak: deps
	@$(MAKE) -s -j$(JOBS) all soak-programs
	$(VENV)/pytest --build=$(BUILD) -n $(JOBS) -q -rs tests/soak
