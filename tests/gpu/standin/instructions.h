// What the functions of src/codegen/gpu/instructions.cpp do, as the manual of PTX describes it. The
// sanitizers watch only what touches shared memory: it is inlined, so each use has its own address.
#pragma once

#define WATCHED inline __attribute__((always_inline))
#define UNWATCHED inline __attribute__((no_sanitize("thread", "undefined")))

extern "C" const void* meet_lanes(unsigned team, const void* instruction, const void* posted,
                                  unsigned long bytes);
extern "C" void fail_kernel(const char* why);
extern "C" void check_global(const void* address, unsigned long bytes);

/// watch.c has this. It tells that a copy to shared memory has started, or has ended.
extern "C" __attribute__((weak)) void note_copy(void* to, int bytes, int is_pending);

union Posted {
  unsigned words[16];
  unsigned short halves[32];
};

/// Gives what each lane of the team has posted. They must all come from one place in the kernel.
__attribute__((noinline)) UNWATCHED const Posted* meet(unsigned team, const void* posted,
                                                       unsigned long bytes) {
  return (const Posted*)meet_lanes(team, __builtin_return_address(0), posted, bytes);
}

UNWATCHED unsigned own_lane() { return threadIdx.x % 32; }

UNWATCHED void expect_aligned(const void* address, unsigned long bytes) {
  if ((unsigned long)address % bytes != 0) fail_kernel("an address is misaligned");
}

// Conversions

UNWATCHED float widen_float16(unsigned short x) {
  const int exponent = x >> 10 & 31, fraction = x & 1023;
  const float size = exponent == 31  ? (fraction != 0 ? __builtin_nanf("") : __builtin_inff())
                     : exponent == 0 ? fraction * 0x1p-24F
                                     : (fraction + 1024) * 0x1p-25F * (1 << exponent);
  return x >> 15 != 0 ? -size : size;
}

UNWATCHED unsigned short round_to_float16(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}

UNWATCHED unsigned short round_to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x), low = bits & 0xFFFF, high = bits >> 16;
  return x != x ? 0x7FFF : high + (low > 0x8000 || (low == 0x8000 && high % 2 == 1));
}

/// Ties go away from zero.
UNWATCHED int round_to_tf32(int x) {
  return (x & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFFE000 : ((unsigned)x + 0x1000) & ~0x1FFFU;
}

UNWATCHED float fast_power_of_two(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

// Shuffles

template <class T>
WATCHED T shuffle_xor(T x, int distance, int team) {
  const unsigned lanes = (team == 32 ? ~0U : (1U << team) - 1) << own_lane() / team * team;
  __builtin_memcpy(&x, &meet(lanes, &x, sizeof x)[own_lane() ^ distance], sizeof x);
  return x;
}

// Asynchronous copies. Their targets are spoilt at once, and are written only by the wait.

struct PendingCopy {
  void* to;
  const void* from;  ///< Null for zeros.
  int bytes;
  unsigned long group;
};

struct PendingCopies {
  PendingCopy all[512];
  unsigned long first, end, groups;
};

UNWATCHED PendingCopies& own_copies() {
  static PendingCopies by_thread[1024];
  return by_thread[threadIdx.x];
}

UNWATCHED void start_copy(void* to, const void* from, int bytes) {
  PendingCopies& own = own_copies();
  if (own.end - own.first == 512) fail_kernel("copies pile up, and nothing waits for them");
  if (from != nullptr) check_global(from, bytes);
  own.all[own.end++ % 512] = {to, from, bytes, own.groups};
  if (note_copy) note_copy(to, bytes, 1);
}

template <class Vector>
WATCHED void copy_later(void* to, const void* from, bool reads, const Vector& poison) {
  expect_aligned(to, sizeof poison);
  expect_aligned(from, sizeof poison);
  *(Vector*)to = poison;
  start_copy(to, reads ? from : nullptr, sizeof poison);
}

#define copy_4_bytes(...) copy_later(__VA_ARGS__, ~0U)
#define copy_8_bytes(...) copy_later(__VA_ARGS__, uint2{~0U, ~0U})
#define copy_16_bytes(...) copy_later(__VA_ARGS__, uint4{~0U, ~0U, ~0U, ~0U})

UNWATCHED void commit_copies() { ++own_copies().groups; }

template <int pending>
UNWATCHED void wait_copies() {
  PendingCopies& own = own_copies();
  for (; own.first < own.end && own.all[own.first % 512].group + pending < own.groups;
       ++own.first) {
    const PendingCopy& copy = own.all[own.first % 512];
    for (int i = 0; i < copy.bytes / 4; ++i)
      ((int*)copy.to)[i] = copy.from != nullptr ? ((const int*)copy.from)[i] : 0;
    if (note_copy) note_copy(copy.to, copy.bytes, 0);
  }
}

// ldmatrix. Lane 8 j + i points at row i of matrix j.

UNWATCHED void deal_matrices(int* to, const Posted* rows, int count, bool transposes) {
  const unsigned group = own_lane() / 4, member = own_lane() % 4;
  for (int j = 0; j < count; ++j, rows += 8) {
    to[j] = transposes ? rows[2 * member].halves[group] |
                             (unsigned)rows[2 * member + 1].halves[group] << 16
                       : rows[group].words[member];
  }
}

WATCHED void load_matrices(int* to, const void* row, int count, bool transposes) {
  expect_aligned(row, 16);
  uint4 own{};
  if (own_lane() < 8 * count) own = *(const uint4*)row;
  deal_matrices(to, meet(~0U, &own, sizeof own), count, transposes);
}

#define load_x1(...) load_matrices(__VA_ARGS__, 1, false)
#define load_x2(...) load_matrices(__VA_ARGS__, 2, false)
#define load_x4(...) load_matrices(__VA_ARGS__, 4, false)
#define load_x1_trans(...) load_matrices(__VA_ARGS__, 1, true)
#define load_x2_trans(...) load_matrices(__VA_ARGS__, 2, true)
#define load_x4_trans(...) load_matrices(__VA_ARGS__, 4, true)

// mma.sync. Each lane unpacks its registers, and posts their elements: those of A, then those of B.

enum Operand { f16, bf16, tf32, s8, u8 };

struct Mma {
  int m, k;
  Operand a, b;
  int per_word;
};

union Elements {
  float reals[16];
  short integers[32];
};

UNWATCHED void unpack(Elements& to, int first, const int* words, int count, Operand type) {
  for (int i = 0; i < count; ++i) {
    const unsigned short half = ((const unsigned short*)words)[i];
    if (type == f16) to.reals[first + i] = widen_float16(half);
    if (type == bf16) to.reals[first + i] = __uint_as_float((unsigned)half << 16);
    if (type == tf32) to.reals[first + i] = __uint_as_float(words[i] & ~0x1FFF);
    if (type == s8) to.integers[first + i] = ((const signed char*)words)[i];
    if (type == u8) to.integers[first + i] = ((const unsigned char*)words)[i];
  }
}

/// With p elements in a register, A[row][k] is in lane 4 (row % 8) + k / p % 4, and there in the
/// register row / 8 + (m / 8) (k / 4p). B[k][column] is in lane 4 column + k / p % 4, in the
/// register k / 4p. Sum i of a lane is that of row lane / 4 + 8 (i / 2) and column 2 (lane % 4) + i
/// % 2.
template <class Sum>
UNWATCHED void add_products(Sum* d, const Elements* lanes, const Mma& mma) {
  const int p = mma.per_word, lane = own_lane();
  for (int i = 0; i < mma.m / 4; ++i) {
    const int row = lane / 4 + 8 * (i / 2), column = 2 * (lane % 4) + i % 2;
    for (int k = 0; k < mma.k; ++k) {
      const Elements& a = lanes[4 * (row % 8) + k / p % 4];
      const Elements& b = lanes[4 * column + k / p % 4];
      const int in_a = (row / 8 + mma.m / 8 * (k / (4 * p))) * p + k % p;
      const int in_b = mma.m * mma.k / 32 + k / (4 * p) * p + k % p;
      if (p == 4) d[i] = (unsigned)d[i] + a.integers[in_a] * b.integers[in_b];
      if (p < 4) d[i] += a.reals[in_a] * b.reals[in_b];
    }
  }
}

template <class Sum>
WATCHED void multiply_matrices(Sum* d, const int* a, const int* b, const Mma& mma) {
  Elements own;
  unpack(own, 0, a, mma.m * mma.k / 32, mma.a);
  unpack(own, mma.m * mma.k / 32, b, 8 * mma.k / 32, mma.b);
  add_products(d, (const Elements*)meet(~0U, &own, sizeof own), mma);
}

#define mma_m16n8k16_f16(...) multiply_matrices(__VA_ARGS__, {16, 16, f16, f16, 2})
#define mma_m16n8k16_bf16(...) multiply_matrices(__VA_ARGS__, {16, 16, bf16, bf16, 2})
#define mma_m16n8k8_tf32(...) multiply_matrices(__VA_ARGS__, {16, 8, tf32, tf32, 1})
#define mma_m16n8k32_s8(...) multiply_matrices(__VA_ARGS__, {16, 32, s8, s8, 4})
#define mma_m16n8k32_u8(...) multiply_matrices(__VA_ARGS__, {16, 32, u8, s8, 4})
#define mma_m16n8k8_f16(...) multiply_matrices(__VA_ARGS__, {16, 8, f16, f16, 2})
#define mma_m8n8k16_s8(...) multiply_matrices(__VA_ARGS__, {8, 16, s8, s8, 4})
#define mma_m8n8k16_u8(...) multiply_matrices(__VA_ARGS__, {8, 16, u8, s8, 4})
