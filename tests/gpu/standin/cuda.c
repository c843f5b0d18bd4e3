/* A stand-in for libcuda.so.1. Its memory is unreadable outside its own calls, as a GPU's is. It
 * checks the images that it is given, and runs the same kernels as STANDIN_KERNELS holds them,
 * compiled for the CPU with kernels.h. Other variables of the environment describe the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { invalid_value = 1, out_of_memory = 2, no_device = 100, no_context = 201, no_binary = 209 };
enum { arena_bytes = 1 << 28, stack_bytes = 1 << 16, max_threads = 1024, max_arguments = 16 };

typedef uint64_t word;
typedef void Kernel(word, word, word, word, word, word, word, word, word, word, word, word, word,
                    word, word, word);

struct {
  unsigned x, y, z;
} thread_index, block_index;

static char* arena;
static size_t used;
static int depth;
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
static int holds(word address, size_t bytes) {
  return address >= (word)arena && address + bytes <= (word)arena + used;
}

int cuInit(unsigned flags) {
  if (!arena) arena = mmap(NULL, arena_bytes, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return setting("STANDIN_DEVICES", 1) == 0 ? no_device : (int)flags;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == out_of_memory ? "out of memory" : "refused";
  return 0;
}

int cuDeviceGetCount(int* count) { return *count = setting("STANDIN_DEVICES", 1), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int id) {
  return snprintf(name, size, "Stand-in %d", id), 0;
}
int cuDevicePrimaryCtxRetain(void** context, int id) { return *context = arena + id, 0; }
int cuDevicePrimaryCtxRelease_v2(int id) { return record("release", id), 0; }
int cuCtxPushCurrent_v2(void* context) { return context ? ++depth, 0 : no_context; }
int cuCtxPopCurrent_v2(void** context) { return *context = arena, --depth, 0; }
int cuStreamSynchronize(void* stream) { return depth != 1 ? no_context : stream != NULL; }

static long most_shared_bytes(void) {
  const long arch = setting("STANDIN_ARCH", 80);
  return setting("STANDIN_SHARED", 1024 * (arch < 80 ? 64 : arch == 80 ? 163 : arch < 90 ? 99 : 227));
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

/* Takes a cubin of architecture 80 exactly, and PTX for any that is not newer than the device. */
int cuModuleLoadData(void** module, const char* image) {
  const int is_cubin = memcmp(image, "\177ELF", 4) == 0;
  const char* target = is_cubin ? NULL : strstr(image, ".target sm_");
  const long arch = setting("STANDIN_ARCH", 80);
  if (depth != 1) return no_context;
  if (is_cubin ? arch != 80 : !target || atoi(target + 11) > arch) return no_binary;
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
  used += (bytes + 255) / 256 * 256;
  return record("allocate", bytes), 0;
}

int cuMemFree_v2(word address) { return record("free", 0), !holds(address, 0); }

static int move(const char* call, word to, word from, size_t bytes, int is_valid) {
  if (depth != 1 || !is_valid) return depth != 1 ? no_context : invalid_value;
  unlock(1);
  memcpy((void*)to, (void*)from, bytes);
  unlock(0);
  return record(call, bytes), 0;
}

int cuMemcpyHtoD_v2(word to, word from, size_t bytes) {
  return move("upload", to, from, bytes, holds(to, bytes) && !holds(from, 1));
}
int cuMemcpyDtoH_v2(word to, word from, size_t bytes) {
  return move("download", to, from, bytes, holds(from, bytes) && !holds(to, 1));
}
int cuMemcpyDtoD_v2(word to, word from, size_t bytes) {
  return move("copy", to, from, bytes, holds(from, bytes) && holds(to, bytes));
}

int cuPointerGetAttribute(int* value, int attribute, word address) {
  return holds(address, 1) ? *value = attribute == 2 ? 2 : 0, 0 : invalid_value;
}

/* The threads of a block take turns, each running to its next barrier. */
static ucontext_t scheduler, threads[max_threads];
static Kernel* kernel;
static word a[max_arguments];
static unsigned finished;

void wait_for_block(void) { swapcontext(&threads[thread_index.x], &scheduler); }

static void run_thread(void) {
  kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
         a[14], a[15]);
  ++finished;
}

static void run_block(unsigned count) {
  static char stacks[max_threads][stack_bytes];
  for (unsigned i = 0; i < count; ++i) {
    getcontext(&threads[i]);
    threads[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = stack_bytes};
    threads[i].uc_link = &scheduler;
    makecontext(&threads[i], run_thread, 0);
  }
  for (finished = 0; finished == 0;) {
    for (thread_index.x = 0; thread_index.x < count; ++thread_index.x) {
      swapcontext(&scheduler, &threads[thread_index.x]);
    }
  }
  if (finished != count) abort(); /* Some threads skipped a barrier. */
}

int cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned count,
                   unsigned rows, unsigned layers, unsigned shared, void* stream, word** arguments,
                   void** extra) {
  if (depth != 1) return no_context;
  if (x * y * z == 0 || rows * layers != 1 || stream || extra) return invalid_value;
  if (shared > (unsigned)*about_kernel(function, "shared_limit")) return invalid_value;
  memset(dynamic_shared, 0xff, sizeof dynamic_shared);
  const int expected = *about_kernel(function, "arguments");
  if (expected > max_arguments) return invalid_value;
  for (int i = 0; i < expected; ++i) a[i] = *arguments[i];
  kernel = (Kernel*)function;
  unlock(1);
  for (block_index.z = 0; block_index.z < z; ++block_index.z) {
    for (block_index.y = 0; block_index.y < y; ++block_index.y) {
      for (block_index.x = 0; block_index.x < x; ++block_index.x) run_block(count);
    }
  }
  unlock(0);
  for (size_t i = shared; i < sizeof dynamic_shared; ++i) {
    if (dynamic_shared[i] != 0xff) abort();
  }
  if (shared > 0) record("shared", shared);
  return record("launch", count), 0;
}
