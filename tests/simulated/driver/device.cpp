// What the simulated devices say about themselves.
#include <cstdio>

#include "tests/simulated/driver/call.h"
#include "tests/simulated/driver/settings.h"

using namespace simulated;

namespace {

CUresult check(CUdevice device) { return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }

int attribute_of(CUdevice_attribute attribute, int card) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card + 1;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 16;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
        default: return 0;
    }
}

CUresult get_uuid(CUuuid* uuid, CUdevice device) {
    TRY(check(device));
    return answer(uuid, uuid_of_card(driver.devices[device].card));
}

}  // namespace

API_NEEDING(init, cuDeviceGetCount, , 2000, (int* count), answer(count, driver.devices.size()));

API(cuDeviceGet, , 2000, (CUdevice * device, int ordinal)) {
    ENTER(init);
    TRY(check(ordinal));
    return answer(device, ordinal);
}

API(cuDeviceGetName, , 2000, (char* name, int room, CUdevice device)) {
    ENTER(init);
    TRY(check(device));
    if (!name || room <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, room, "Simulated GPU %d", driver.devices[device].card);
    return CUDA_SUCCESS;
}

API(cuDeviceGetPCIBusId, , 4010, (char* id, int room, CUdevice device)) {
    ENTER(init);
    TRY(check(device));
    if (!id || room <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(id, room, "0000:%02X:00.0", driver.devices[device].card + 1);
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuDeviceGetUuid, , 9020, (CUuuid * uuid, CUdevice device), get_uuid(uuid, device));
API_NEEDING(init, cuDeviceGetUuid, _v2, 11040, (CUuuid * uuid, CUdevice device), get_uuid(uuid, device));

API(cuDeviceTotalMem, _v2, 3020, (size_t * bytes, CUdevice device)) {
    ENTER(init);
    TRY(check(device));
    return answer(bytes, settings().capacity);
}

API(cuDeviceGetAttribute, , 2000, (int* value, CUdevice_attribute attribute, CUdevice device)) {
    ENTER(init);
    TRY(check(device));
    return answer(value, attribute_of(attribute, driver.devices[device].card));
}

API(cuDeviceCanAccessPeer, , 4000, (int* can, CUdevice device, CUdevice peer)) {
    ENTER(init);
    TRY(check(device));
    TRY(check(peer));
    return answer(can, device != peer);
}
