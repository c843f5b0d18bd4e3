/* Runs the threads of a block for cuda.c. Each warp goes alone to its next barrier, and the warps
 * change their order at each, so a kernel that lacks one goes wrong. Lanes meet at the instructions
 * that a warp executes together. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { stack_bytes = 1 << 16, max_threads = 1024, warp_lanes = 32, posted_bytes = 64 };
enum Place { running, at_meeting, at_barrier, at_end };

struct {
  unsigned x, y, z;
} thread_index, block_index;

/* These count the barriers that blocks have passed, and the turns that warps have had. */
unsigned long barrier_count, turn_count;

static ucontext_t scheduler;
static struct Thread {
  ucontext_t context;
  enum Place place;
  unsigned team;
  const void* instruction;
  char posted[posted_bytes];
} threads[max_threads];

static _Alignas(16) char shown[warp_lanes][posted_bytes];

/* Runs the kernel that is being launched, for the current thread. */
static void call_kernel(void);

void fail_kernel(const char* why) {
  fprintf(stderr, "error: thread %u of block %u: %s\n", thread_index.x, block_index.x, why);
  _Exit(1);
}

static void stop_at(enum Place place) {
  threads[thread_index.x].place = place;
  swapcontext(&threads[thread_index.x].context, &scheduler);
}

void wait_for_block(void) { stop_at(at_barrier); }

/* Waits for the lanes in the mask `team`, and gives what each has posted, by lane. */
const void* meet_lanes(unsigned team, const void* instruction, const void* posted, size_t bytes) {
  struct Thread* self = &threads[thread_index.x];
  if (!(team >> thread_index.x % warp_lanes & 1)) fail_kernel("a lane is not in its own mask");
  self->team = team;
  self->instruction = instruction;
  memcpy(self->posted, posted, bytes);
  stop_at(at_meeting);
  return shown;
}

static void run_thread(void) {
  call_kernel();
  threads[thread_index.x].place = at_end;
}

/* Lets each team go on that has arrived as a whole. Gives whether there was one. */
static int end_meetings(struct Thread* warp, unsigned lanes) {
  int any = 0;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (warp[lane].place != at_meeting) continue;
    unsigned present = 0;
    for (unsigned i = 0; i < lanes; ++i) {
      present |= (unsigned)(warp[i].place == at_meeting && warp[i].team == warp[lane].team &&
                            warp[i].instruction == warp[lane].instruction)
                 << i;
    }
    if (present != warp[lane].team) continue;
    for (unsigned i = 0; i < lanes; ++i) {
      if (!(present >> i & 1)) continue;
      memcpy(shown[i], warp[i].posted, posted_bytes);
      warp[i].place = running;
    }
    any = 1;
  }
  return any;
}

static void run_warp(unsigned first, unsigned lanes, int backward) {
  do {
    ++turn_count;
    for (unsigned i = 0; i < lanes; ++i) {
      thread_index.x = first + (backward ? lanes - 1 - i : i);
      if (threads[thread_index.x].place == running)
        swapcontext(&scheduler, &threads[thread_index.x].context);
    }
  } while (end_meetings(&threads[first], lanes));
}

static void run_block(unsigned count) {
  static char stacks[max_threads][stack_bytes];
  for (unsigned i = 0; i < count; ++i) {
    getcontext(&threads[i].context);
    threads[i].context.uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = stack_bytes};
    threads[i].context.uc_link = &scheduler;
    makecontext(&threads[i].context, run_thread, 0);
  }
  const unsigned warps = (count + warp_lanes - 1) / warp_lanes;
  do {
    const int backward = ++barrier_count % 2 == 0;
    for (unsigned i = 0; i < count; ++i) threads[i].place = running;
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = (backward ? warps - 1 - i : i) * warp_lanes;
      run_warp(first, count - first < warp_lanes ? count - first : warp_lanes, backward);
    }
    for (thread_index.x = 0; thread_index.x < count; ++thread_index.x) {
      const enum Place place = threads[thread_index.x].place;
      if (place == at_meeting) fail_kernel("some lanes skipped an instruction of their warp");
      if (place != threads[0].place) fail_kernel("some threads skipped a barrier");
    }
  } while (threads[0].place != at_end);
}
