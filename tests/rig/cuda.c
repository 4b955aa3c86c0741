/* A stand-in libcuda. It applies CUDA_VISIBLE_DEVICES, and has no call that could open a context. */
#include "staged.h"

static long visible[1000];
static int count;

static long find(const char *entry, int by_uuid) {
    int gpus = number(-1, "count", 0), matches = 0;
    long found = -1;
    if (!by_uuid) {
        char *end;
        long index = strtol(entry, &end, 10);
        return end != entry && index >= 0 && index < gpus ? index : -1;
    }
    for (long device = 0; device < 8000; device += device % 1000 + 1 < gpus ? 1 : 1000 - device % 1000) {
        const char *uuid = setting(device, "uuid");
        if (uuid && *entry && !strncmp(uuid, entry, strlen(entry))) found = device, matches++;
    }
    return matches == 1 ? found : -1;
}

static int apply_mask(long *chosen) {
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    int total = 0;
    if (!mask) {
        for (; total < number(-1, "count", 0); total++) chosen[total] = total;
        return total;
    }
    int by_uuid = !strncmp(mask, "GPU-", 4) || !strncmp(mask, "MIG-", 4);
    for (char *rest = strdup(mask), *entry; (entry = strsep(&rest, ","));) {
        long device = find(entry, by_uuid);
        if (device < 0) break;
        for (int earlier = 0; earlier < total; earlier++)
            if (chosen[earlier] == device) return -1;
        chosen[total++] = device;
    }
    return total;
}

int cuInit(unsigned flags) {
    long chosen[1000];
    int failure = trouble(-1, "cuda"), total = apply_mask(chosen);
    if (failure) return failure;
    if (total < 0) return 101;
    count = 0;
    for (int at = 0; at < total; at++) {
        long device = chosen[at] < 1000 && number(chosen[at], "mig", 0) ? chosen[at] + 1000 : chosen[at];
        if (device >= 1000 && setting(device, "uuid")) { /* a process gets one MIG device, and nothing else */
            visible[0] = device, count = 1;
            break;
        }
        if (device < 1000 && !setting(device, "fail_handle") && !setting(device, "fail_all")) visible[count++] = device;
    }
    return count ? 0 : 100;
}

int cuDriverGetVersion(int *out) { *out = number(-1, "cuda", 0); return 0; }
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return ordinal < count ? 0 : 101; }
int cuDeviceGetName(char *out, int size, int at) { text(visible[at] % 1000, "name", out, size); return 0; }
int cuDeviceTotalMem_v2(size_t *out, int at) { *out = number(visible[at], "memory", number(visible[at], "unified", 0)); return 0; }

int cuDeviceGetPCIBusId(char *out, int size, int at) {
    char bus_id[32] = "";
    text(visible[at] % 1000, "bus_id", bus_id, sizeof bus_id);
    snprintf(out, size, "%s", bus_id + 4);
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *out, int at) {
    const char *digits = setting(visible[at], "uuid") + 4;
    for (int byte = 0; byte < 16; byte++, digits += 2) {
        char pair[3] = "";
        digits += *digits == '-';
        out[byte] = strtol(memcpy(pair, digits, 2), NULL, 16);
    }
    return 0;
}

int cuDeviceGetAttribute(int *out, int attribute, int at) {
    long gpu = visible[at] % 1000;
    switch (attribute) {
    case 18: *out = setting(gpu, "unified") != NULL; return 0;
    case 20: *out = number(gpu, "compute_mode", 0); return 0;
    case 75: *out = number(gpu, "capability", 0) / 10; return 0;
    case 76: *out = number(gpu, "capability", 0) % 10; return 0;
    default: return 1;
    }
}
