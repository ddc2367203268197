# Stand-ins for a library that is older than the GPU, and for the driver's compiler. Simulated.

PTX_DIR := $(BUILD)/ptx

$(PTX_DIR)/libnvidia-ptxjitcompiler.so.1: tests/ptx/compiler.cpp
	$(call link_program,-shared -fPIC)
$(PTX_DIR)/libcublas.so.10: tests/ptx/old_cublas.cpp $(PTX_DIR)/libnvidia-ptxjitcompiler.so.1
	$(call link_program,-shared -fPIC,$(PTX_LIBS))
$(PTX_DIR)/libcublas.so.10 $(PTX_DIR)/libnvidia-ptxjitcompiler.so.1: | $(SIMULATED)

PTX_LIBS = -L$(PTX_DIR) -l:libnvidia-ptxjitcompiler.so.1 -Wl,-rpath,'$$ORIGIN',-soname,libcublas.so.10

$(BUILD)/examples/new_gpu: | $(PTX_DIR)/libcublas.so.10
