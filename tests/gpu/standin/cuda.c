/* A stand-in for libcuda.so.1. Its memory is unreadable outside its own calls, as a GPU's is. It
 * checks the images that it is given, and runs the same kernels as STANDIN_KERNELS holds them,
 * compiled for the CPU with kernels.h. Other variables of the environment describe the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "threads.h"

enum { invalid_value = 1, out_of_memory = 2, no_device = 100, no_context = 201, no_binary = 209 };
enum { too_new = 222 };
enum { arena_bytes = 1 << 28, max_arguments = 16 };

typedef uint64_t word;
typedef void Kernel(word, word, word, word, word, word, word, word, word, word, word, word, word,
                    word, word, word);

static char* arena;
static size_t used;
static _Thread_local int depth;
static pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void* kernels;

static long setting(const char* name, long fallback) {
  return getenv(name) ? atol(getenv(name)) : fallback;
}

static void record(const char* call, long amount) {
  FILE* log = fopen(getenv("STANDIN_LOG"), "a");
  fprintf(log, "%s %ld\n", call, amount);
  fclose(log);
}

static void unlock(int open) { mprotect(arena, arena_bytes, open ? PROT_READ | PROT_WRITE : 0); }

static void misuse(const char* what) {
  fprintf(stderr, "misuse of the driver: %s\n", what);
  abort();
}

/* No address is used twice, and there are gaps between allocations. */
typedef struct {
  word address, bytes;
  int is_freed;
} Allocation;

static Allocation* allocations;
static size_t allocation_count;

static int compare_place(const void* address, const void* allocation) {
  const word place = *(const word*)address;
  const Allocation* given = allocation;
  return place < given->address ? -1 : place > given->address + given->bytes;
}

static Allocation* find_allocation(word address) {
  return bsearch(&address, allocations, allocation_count, sizeof(Allocation), compare_place);
}

static int is_freed(word address) {
  return find_allocation(address) && find_allocation(address)->is_freed;
}

static int holds(word address, size_t bytes) {
  const Allocation* found = find_allocation(address);
  return found && !found->is_freed && address + bytes <= found->address + found->bytes;
}

/* For watch.c. What lies outside the arena is a thread's own. */
void check_global(const void* address, size_t bytes) {
  if ((word)address - (word)arena < arena_bytes && !holds((word)address, bytes))
    fail_kernel("an access leaves its allocation");
}

int cuInit(unsigned flags) {
  if (!arena) arena = mmap(NULL, arena_bytes, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return setting("STANDIN_DEVICES", 1) == 0 ? no_device : (int)flags;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == out_of_memory ? "out of memory" : "refused";
  return 0;
}

/* NVRTC asks for this, for its cache. */
int cuGetExportTable(const void** table, const void* id) { return *table = NULL, id != NULL; }

int cuDeviceGetCount(int* count) { return *count = setting("STANDIN_DEVICES", 1), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int id) {
  return snprintf(name, size, "Stand-in %d", id), 0;
}
int cuDevicePrimaryCtxRetain(void** context, int id) { return *context = arena + id, 0; }
int cuDevicePrimaryCtxRelease_v2(int id) { return record("release", id), 0; }
int cuDriverGetVersion(int* version) { return *version = setting("STANDIN_VERSION", 99000), 0; }

/* One thread at a time has the context, which nearly every call needs. */
int cuCtxPushCurrent_v2(void* context) {
  return context ? pthread_mutex_lock(&turn), ++depth, 0 : no_context;
}
int cuCtxPopCurrent_v2(void** context) {
  return *context = arena, --depth, pthread_mutex_unlock(&turn);
}

static long most_shared_bytes(void) {
  const long arch = setting("STANDIN_ARCH", 80);
  return setting("STANDIN_SHARED", 1024 * (arch < 80    ? 64
                                           : arch == 80 ? 163
                                           : arch < 90  ? 99
                                                        : 227));
}

int cuDeviceGetAttribute(int* value, int attribute, int id) {
  const long arch = setting("STANDIN_ARCH", 80);
  const long known[] = {[1] = setting("STANDIN_THREADS", max_threads),
                        [5] = INT32_MAX,
                        [6] = 65535,
                        [7] = 65535,
                        [8] = 49152,
                        [75] = arch / 10,
                        [76] = arch % 10,
                        [97] = most_shared_bytes()};
  return *value = known[attribute], id < 0;
}

static int cubin_arch(const char* image) {
  const Elf64_Ehdr* header = (const Elf64_Ehdr*)image;
  return header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
}

/* Takes a cubin of the device's own architecture, and PTX for any that is not newer. A cubin needs
 * a driver of its compiler's major version, and PTX one that is no older. */
int cuModuleLoadData(void** module, const char* image) {
  const int is_cubin = memcmp(image, "\177ELF", 4) == 0;
  const long arch = setting("STANDIN_ARCH", 80);
  const char* release =
      memmem(image, is_cubin ? ((Elf64_Ehdr*)image)->e_shoff : strlen(image), "release ", 8);
  const char* target = is_cubin ? NULL : strstr(image, ".target sm_");
  int major = 0, minor = 0, version = 0;
  if (release) sscanf(release, "release %d.%d", &major, &minor);
  cuDriverGetVersion(&version);
  if (depth != 1) return no_context;
  if (1000 * major + (is_cubin ? 0 : 10 * minor) > version) return too_new;
  if (is_cubin ? arch != cubin_arch(image) : !target || atoi(target + 11) > arch) return no_binary;
  record(is_cubin ? "cubin" : "ptx", 1);
  *module = kernels = dlopen(getenv("STANDIN_KERNELS"), RTLD_NOW);
  return kernels == NULL;
}

int cuModuleUnload(void* module) { return dlclose(module); }

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return (*function = dlsym(module, name)) == NULL;
}

/* What `extern __shared__` names. A launch finds out if a kernel writes beyond its share. */
_Alignas(128) unsigned char dynamic_shared[256 << 10];

static int* about_kernel(void* function, const char* what) {
  Dl_info about;
  char name[256];
  dladdr(function, &about);
  snprintf(name, sizeof name, "%s_%s", about.dli_sname, what);
  return dlsym(kernels, name);
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
  if (attribute != 8 || value > most_shared_bytes()) return invalid_value;
  return *about_kernel(function, "shared_limit") = value, 0;
}

int cuMemAlloc_v2(word* address, size_t bytes) {
  if (depth != 1 || bytes == 0) return depth != 1 ? no_context : invalid_value;
  if (used + bytes > (size_t)setting("STANDIN_MEMORY", arena_bytes)) return out_of_memory;
  *address = (word)arena + used;
  unlock(1);
  memset(arena + used, 0xff, bytes); /* A GPU's new memory may hold anything, and this is NaN. */
  unlock(0);
  used += (bytes + 256) / 256 * 256;
  allocations = realloc(allocations, (allocation_count + 1) * sizeof(Allocation));
  allocations[allocation_count++] = (Allocation){*address, bytes};
  return record("allocate", bytes), 0;
}

int cuPointerGetAttribute(int* value, int attribute, word address) {
  return holds(address, 1) ? *value = attribute == 2 ? 2 : 0, 0 : invalid_value;
}

static Kernel* kernel;
static word a[max_arguments];

static void call_kernel(void) {
  kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
         a[14], a[15]);
}

static void run_kernel(void* function, const unsigned* grid, unsigned count, unsigned shared,
                       const word* arguments) {
  const unsigned x = grid[0], y = grid[1], z = grid[2];
  memset(dynamic_shared, 0xff, sizeof dynamic_shared);
  memcpy(a, arguments, *about_kernel(function, "arguments") * sizeof(word));
  kernel = (Kernel*)function;
  unlock(1);
  for (block_index.z = 0; block_index.z < z; ++block_index.z) {
    for (block_index.y = 0; block_index.y < y; ++block_index.y) {
      for (block_index.x = 0; block_index.x < x; ++block_index.x) run_block(count);
    }
  }
  unlock(0);
  for (size_t i = shared; i < sizeof dynamic_shared; ++i) {
    if (dynamic_shared[i] != 0xff) misuse("a kernel writes beyond its shared memory");
  }
  if (shared > 0) record("shared", shared);
  record("launch", count);
}

#include "streams.h"
