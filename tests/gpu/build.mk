# Checks for a machine with a GPU. See README.md.

GPU_DIR      := $(BUILD)/gpu
GPU_FLAGS     = -std=c11 -O2 -g $(WARNINGS) $(CUDA_FLAGS)
GPU_RUNTIMES := $(addprefix $(GPU_DIR)/programs/runtime-,12 13)
GPU_PROGRAMS := $(GPU_DIR)/programs/driver $(GPU_DIR)/programs/runtime-simulated $(GPU_RUNTIMES)
GPU_COPIES   := $(GPU_DIR)/simulated/libcuda.so.1 $(GPU_DIR)/simulated/libcudart.so.12

# The simulated driver lends only its soname: the program has no run path.
$(GPU_DIR)/programs/driver: tests/gpu/programs/driver.c | $(SIMULATED)
	@mkdir -p $(@D)
	$(CC) $(GPU_FLAGS) $< -L$(SIMULATED_DIR) -lcuda -o $@
$(GPU_RUNTIMES): $(GPU_DIR)/programs/runtime-%: tests/gpu/programs/runtime.c scripts/requirements-runtimes.txt
	@mkdir -p $(@D)
	$(CC) $(GPU_FLAGS) $< $(call link_static_cudart,$*) -lstdc++ -o $@
$(GPU_DIR)/programs/runtime-simulated: tests/gpu/programs/runtime.c $(SIMULATED_DIR)/libcudart_static.a
	@mkdir -p $(@D)
	$(CC) $(GPU_FLAGS) $^ -lstdc++ -ldl -pthread -o $@

$(GPU_DIR)/simulated/libcuda.so.1: $(SIMULATED_DIR)/libcuda.so.1
$(GPU_DIR)/simulated/libcudart.so.12: $(SIMULATED_DIR)/libcudart.so.12
$(GPU_COPIES):
	@mkdir -p $(@D)
	strip --strip-debug $< -o $@

.PHONY: gpu-files gpu-bundle test-gpu
gpu-files: $(GPU_PROGRAMS) $(GPU_COPIES) bundle
	rm -rf $(GPU_DIR)/gputrace && cp -r $(BUILD)/bundle $(GPU_DIR)/gputrace

gpu-bundle: deps
	@scripts/fetch-clients.sh light
	@$(MAKE) -s -j$(JOBS) gpu-files

test-gpu: gpu-bundle
	tests/gpu/run.py $(BUILD)
