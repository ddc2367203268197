# The scenarios' stand-ins for an old library and the driver's compiler, under NVIDIA's names, for an example.

PTX_DIR      := $(BUILD)/ptx
PTX_COMPILER := $(PTX_DIR)/libnvidia-ptxjitcompiler.so.1

$(PTX_COMPILER): tests/scenarios/plugins/simulated_compiler.cpp
	@mkdir -p $(@D)
	$(CXX) $(PROGRAM_FLAGS) -shared -fPIC -Wl,-soname,$(@F) $< -o $@
$(PTX_DIR)/libcublas.so.10: tests/ptx/old_cublas.cpp tests/scenarios/plugins/old_kernels.cpp $(PTX_COMPILER)
	$(CXX) $(PROGRAM_FLAGS) -shared -fPIC -Wl,-soname,$(@F),-rpath,'$$ORIGIN' $^ -o $@

$(BUILD)/examples/new_gpu: | $(PTX_DIR)/libcublas.so.10
