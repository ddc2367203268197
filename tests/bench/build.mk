# The benchmark says that this row is missing if the compiler has no ThreadSanitizer.
bench-programs: $(BUILD)/bench/locks_tsan
$(BUILD)/bench/locks_tsan: tests/bench/locks.cpp tests/bench/rounds.h
	@mkdir -p $(@D)
	-$(CXX) $(PROGRAM_FLAGS) -fsanitize=thread $< -o $@
