/* Checks each access to shared memory, for kernels that are compiled with -fsanitize=thread and
 * linked with this in place of that sanitizer's library. It ends the run at a race, at the use of
 * a pending copy or of global memory that is not allocated, and adds the count of bank conflicts to
 * the log. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { dynamic_bytes = 256 << 10, static_bytes = 8 << 20, banks = 32, warp_lanes = 32 };
enum { several = -1, max_accesses = 1 << 16 };

extern struct {
  unsigned x, y, z;
} thread_index;
extern unsigned long barrier_count, turn_count;
extern char dynamic_shared[];
extern char __start_shared_memory[] __attribute__((weak));
extern char __stop_shared_memory[] __attribute__((weak));
void fail_kernel(const char* why);
void check_global(const void* address, size_t bytes);

/* The last write and read of each byte, and after how many barriers they came. */
static struct Byte {
  unsigned written_at, read_at;
  short writer, reader;
  char is_pending;
} bytes[dynamic_bytes + static_bytes];

/* Those of the warp's turn. The nth from one place in each lane are one instruction. */
static struct Access {
  const void* place;
  int nth, lane, offset, size;
} accesses[max_accesses];
static int access_count;
static unsigned long turn, conflicts, instructions;

static long offset_of(const char* address) {
  if (address >= dynamic_shared && address < dynamic_shared + dynamic_bytes)
    return address - dynamic_shared;
  if (address < __start_shared_memory || address >= __stop_shared_memory) return -1;
  return dynamic_bytes + (address - __start_shared_memory);
}

/* The banks serve 128 bytes at once, so wider accesses go by halves or quarters of a warp. */
static int phase_of(const struct Access* a) { return a->size > 4 ? a->lane * a->size / 128 : 0; }

static int compare(const void* left, const void* right) {
  const struct Access *a = left, *b = right;
  if (a->place != b->place) return a->place < b->place ? -1 : 1;
  return a->nth != b->nth ? a->nth - b->nth : phase_of(a) - phase_of(b);
}

static void count_conflicts(void) {
  qsort(accesses, access_count, sizeof *accesses, compare);
  for (int first = 0, end = 0; first < access_count; first = end, ++instructions) {
    int words[banks][warp_lanes], counts[banks] = {0}, passes = 1;
    for (; end < access_count && compare(&accesses[first], &accesses[end]) == 0; ++end) {
      const int word = accesses[end].offset / 4, bank = word % banks;
      int known = 0;
      while (known < counts[bank] && words[bank][known] != word) ++known;
      if (known == counts[bank]) words[bank][counts[bank]++] = word;
      if (counts[bank] > passes) passes = counts[bank];
    }
    conflicts += passes - 1;
  }
  access_count = 0;
}

static void check_race(long offset, int size, int writes) {
  const unsigned now = barrier_count;
  const short self = thread_index.x;
  for (struct Byte* byte = &bytes[offset]; byte < &bytes[offset + size]; ++byte) {
    if (byte->is_pending) fail_kernel("a wait is missing: a copy to this shared memory is pending");
    if ((byte->written_at == now && byte->writer != self) ||
        (writes && byte->read_at == now && byte->reader != self)) {
      fail_kernel("a barrier is missing: another thread has just used this shared memory");
    }
    if (writes) byte->written_at = now, byte->writer = self;
    if (writes) continue;
    byte->reader = byte->read_at == now && byte->reader != self ? several : self;
    byte->read_at = now;
  }
}

static void note_access(const void* address, int size, int writes, const void* place) {
  const long offset = offset_of(address);
  if (offset < 0) return check_global(address, size);
  check_race(offset, size, writes);
  if (turn != turn_count || access_count == max_accesses) count_conflicts();
  turn = turn_count;
  struct Access access = {place, 0, thread_index.x % warp_lanes, offset, size};
  for (int i = access_count; i-- > 0 && accesses[i].lane == access.lane && access.nth == 0;) {
    if (accesses[i].place == place) access.nth = accesses[i].nth + 1;
  }
  accesses[access_count++] = access;
}

void note_copy(void* to, int size, int is_pending) {
  const long offset = offset_of(to);
  if (offset < 0) fail_kernel("a copy's target is not in shared memory");
  for (int i = 0; i < size; ++i) bytes[offset + i].is_pending = is_pending;
  if (!is_pending) check_race(offset, size, 1);
}

__attribute__((destructor)) static void report(void) {
  count_conflicts();
  FILE* log = fopen(getenv("STANDIN_LOG"), "a");
  fprintf(log, "accesses %lu\nconflicts %lu\n", instructions, conflicts);
  fclose(log);
}

#define HOOK(name, size, writes)                                     \
  void __tsan_##name(void* address) {                                \
    note_access(address, size, writes, __builtin_return_address(0)); \
  }
#define HOOKS(size) HOOK(read##size, size, 0) HOOK(write##size, size, 1)

HOOKS(1);
HOOKS(2);
HOOKS(4);
HOOKS(8);
HOOKS(16);

void __tsan_read_range(void* at, long size) {
  note_access(at, size, 0, __builtin_return_address(0));
}
void __tsan_write_range(void* at, long size) {
  note_access(at, size, 1, __builtin_return_address(0));
}
void __tsan_init(void) {}
void __tsan_func_entry(void* caller) { (void)caller; }
void __tsan_func_exit(void) {}

int __tsan_atomic32_compare_exchange_strong(int* place, int* old, int value) {
  if (*place != *old) return *old = *place, 0;
  return *place = value, 1;
}
