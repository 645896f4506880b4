/* A stand-in for libnvidia-ml.so.1 with two cards. STAND_IN names the faults to show. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NO_DRIVER = 9, LOST = 15 };
typedef long card; /* A handle is the card's index plus one. */
typedef struct { unsigned gpu, memory; } rates;
typedef struct { unsigned long long total, free, used; } memory;
typedef struct { unsigned pid; unsigned long long used; unsigned instance, compute; } process;

static int has(const char *fault) { return strstr(getenv("STAND_IN") ?: "", fault) != NULL; }
static int counter(void) { return has("lost") ? LOST : has("unsupported") ? NOT_SUPPORTED : OK; }

const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlInitWithFlags(unsigned flags) { return has("no-driver") ? NO_DRIVER : OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, card *out) {
  *out = index + 1;
  return index == 0 && has("first-gone") ? LOST : OK;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, card *out) {
  *out = 3;
  return strcmp(uuid, "MIG-cccc") ? NOT_FOUND : OK;
}
int nvmlDeviceGetUUID(card c, char *out, unsigned size) {
  snprintf(out, size, "%s", c == 1 ? "GPU-aaaa" : c == 2 ? "GPU-bbbb" : "MIG-cccc");
  return OK;
}
int nvmlDeviceGetName(card c, char *out, unsigned size) {
  snprintf(out, size, "Stand-in %ld", c - 1);
  return OK;
}
int nvmlDeviceGetUtilizationRates(card c, rates *out) { out->gpu = 30 * c; return counter(); }
int nvmlDeviceGetMemoryInfo(card c, memory *out) {
  *out = (memory){1024ULL << 20, 256ULL << 20, 768ULL << 20};
  return counter();
}
int nvmlDeviceGetPowerUsage(card c, unsigned *milliwatts) { *milliwatts = 150000; return counter(); }
int nvmlDeviceGetTotalEnergyConsumption(card c, unsigned long long *millijoules) {
  static unsigned long long total;
  *millijoules = total += 80000;
  return has("no-energy") ? NOT_SUPPORTED : counter();
}
int nvmlDeviceGetClockInfo(card c, int kind, unsigned *mhz) { *mhz = 1000 * kind; return counter(); }
/* Only the older of the two names, as in drivers before 535. Idle (1) is no throttling. */
int nvmlDeviceGetCurrentClocksThrottleReasons(card c, unsigned long long *mask) {
  *mask = 0x1 | 0x4 | (has("hot") ? 0x40 : 0);
  return counter();
}
int nvmlDeviceGetComputeRunningProcesses_v3(card c, unsigned *count, process *out) {
  unsigned room = *count;
  if (counter()) return counter();
  *count = 1 + has("shared");
  if (room < *count) return INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; i++) out[i] = (process){100 + i, 1 << 20, 0, 0};
  return OK;
}
