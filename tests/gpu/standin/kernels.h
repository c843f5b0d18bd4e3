// As much of CUDA C as the generated kernels use, for a CPU's compiler. See cuda.c.
#pragma once

struct Coordinates {
  unsigned x, y, z;
};

extern "C" Coordinates thread_index, block_index;
extern "C" void wait_for_block();

#define threadIdx thread_index
#define blockIdx block_index
#define __syncthreads wait_for_block
#define __global__
#define __launch_bounds__(threads, blocks)
#define __shared__ static __attribute__((section("shared_memory")))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define atomicCAS(place, old, value) __sync_val_compare_and_swap(place, old, value)
#define __fsub_rn(x, y) ((x) - (y))
#define __dsub_rn __fsub_rn
#define fabsf __builtin_fabsf
#define sqrtf __builtin_sqrtf
#define rintf __builtin_rintf
#define cosf __builtin_cosf
#define sinf __builtin_sinf

// The tests have the compiler trap at a vector that is not aligned, as a GPU would.
template <class Element>
struct alignas(2 * sizeof(Element)) Two {
  Element x, y;
};
template <class Element>
struct alignas(4 * sizeof(Element)) Four {
  Element x, y, z, w;
};

using float2 = Two<float>;
using float4 = Four<float>;
using char2 = Two<signed char>;
using char4 = Four<signed char>;
using uchar2 = Two<unsigned char>;
using uchar4 = Four<unsigned char>;
using int2 = Two<int>;
using int4 = Four<int>;
using long2 = Two<long>;
using short2 = Two<short>;
using short4 = Four<short>;
using ushort2 = Two<unsigned short>;
using ushort4 = Four<unsigned short>;
using uint2 = Two<unsigned>;
using uint4 = Four<unsigned>;
using ulong2 = Two<unsigned long>;
using double2 = Two<double>;

#include "instructions.h"
