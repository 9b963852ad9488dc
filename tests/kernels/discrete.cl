// Kernels on integers, bytes and irregular control flow.

__kernel void histogram(__global const uchar* data, uint n, __global uint* bins) {
  __local uint own[64];
  own[get_local_id(0)] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&own[data[i] / 4]);
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_add(&bins[get_local_id(0)], own[get_local_id(0)]);
}

__kernel void extremes(__global const int* x, volatile __global int* found) {
  int value = x[get_global_id(0)];
  atomic_min(&found[0], value);
  atomic_max(&found[1], value);
  atomic_max((volatile __global uint*)&found[2], (uint)value);
  atomic_xor(&found[3], value);
  atomic_or(&found[4], 1 << (value & 15));
  atomic_sub(&found[5], value);
  atomic_add(&found[7], atomic_inc(&found[6]));
  atomic_add(&found[9], atomic_xchg(&found[8], 5));
}

void add_float(volatile __global float* total, float value) {
  union { uint bits; float real; } seen, wanted;
  do {
    seen.real = *total;
    wanted.real = seen.real + value;
  } while (atomic_cmpxchg((volatile __global uint*)total, seen.bits, wanted.bits) != seen.bits);
}
__kernel void float_totals(__global const int* x, __global float* totals) {
  add_float(totals + get_global_id(0) % 3, x[get_global_id(0)]);
}

__kernel void bitonic_sort(__global int* keys, __local int* own) {
  uint me = get_local_id(0);
  own[me] = keys[get_global_id(0)];
  for (uint run = 2; run <= get_local_size(0); run <<= 1)
    for (uint gap = run >> 1; gap > 0; gap >>= 1) {
      barrier(CLK_LOCAL_MEM_FENCE);
      uint other = me ^ gap;
      if (other > me && (own[me] > own[other]) == ((me & run) == 0)) {
        int held = own[me];
        own[me] = own[other];
        own[other] = held;
      }
    }
  barrier(CLK_LOCAL_MEM_FENCE);
  keys[get_global_id(0)] = own[me];
}

__kernel void median_of_nine(__global const uchar* in, __global uchar* out) {
  uchar window[9];
  for (int i = 0; i < 9; i++) {
    uchar value = in[get_global_id(0) + i];
    int k = i;
    for (; k > 0 && window[k - 1] > value; k--) window[k] = window[k - 1];
    window[k] = value;
  }
  out[get_global_id(0)] = window[4];
}

int find(__global const int* sorted, int n, int key) {
  int low = 0, high = n - 1;
  while (low <= high) {
    int middle = (low + high) / 2;
    if (sorted[middle] == key) return middle;
    if (sorted[middle] < key) low = middle + 1;
    else high = middle - 1;
  }
  return -1;
}
__kernel void binary_search(__global const int* sorted, int n, __global int* keys) {
  keys[get_global_id(0)] = find(sorted, n, keys[get_global_id(0)]);
}

__kernel void interpreter(__global const uchar* program, int length, __global int* values) {
  int stack[8] = {values[get_global_id(0)]}, top = 0;
  for (int at = 0; at < length; at++) {
    switch ((program[at] + stack[top]) & 7) {
      case 0: if (top < 7) stack[++top] = at; break;
      case 1: if (top == 0) continue;
              top--;  // Falls through.
      case 2: stack[top] += 3; break;
      case 3: case 4: stack[top] = stack[top] * 5 % 1001; break;
      case 5: if (stack[top] > 900) goto done;
      default: stack[top] = (stack[top] - 40) / 3;
    }
  }
done:
  values[get_global_id(0)] = stack[top] * 8 + top;
}

__kernel void first_match(__global const char* text, int n, __global int* found) {
  int start = get_global_id(0);
  for (int other = start + 1; other + 3 <= n; other++) {
    for (int i = 0; text[start + i] == text[other + i]; i++)
      if (i == 2) {
        found[start] = other;
        return;
      }
  }
  found[start] = -1;
}

__kernel void into_the_middle(__global int* x) {
  int value = x[get_global_id(0)], steps = 0;
  if (value & 1) goto odd;
  while (value > 1) {
    value /= 2;
  odd:
    steps += value & 3;
    value -= value > 9;
  }
  x[get_global_id(0)] = steps;
}

__kernel void hashes(__global ulong* state, ulong salt) {
  ulong x = state[get_global_id(0)] + salt;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9UL;
  x = rotate(x, 27UL) % 1000000007UL + x / (salt | 1) + (x > salt) + (ulong)((long)x >> 40) + clz(x >> 9);
  state[get_global_id(0)] = x;
}

__kernel void bits(__global const uint* in, __global uint* out) {
  uint x = in[get_global_id(0)], y = x * 2654435761u;
  uint8 first = (uint8)(popcount(y), clz(x), rotate(y, x), mul_hi(x, y), mul_hi((int)y, -77), abs((int)y), hadd(x, y), add_sat(y, y));
  uint8 second = (uint8)(abs_diff((int)x, (int)y), sub_sat((char)x, (char)y), (short)y / 7, (char)y % 5, mad24(x & 255, 9u, 1u),
                         bitselect(x, y, 0xff00ffu), as_uint(as_uchar4(y).wzyx), convert_ushort_sat((int)y >> 12));
  vstore16((uint16)(first, second), get_global_id(0), out);
}

__kernel void brighten(__global uchar4* pixels, float gain) {
  float4 colour = convert_float4(pixels[get_global_id(0)]);
  pixels[get_global_id(0)] = convert_uchar4_sat_rte((float4)(colour.xyz * gain - 64, colour.w));
}

__constant uint kSteps[16] = {0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4, 0x4db26158, 0x5005713c,
                              0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c, 0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c};
__kernel void checksums(__global const uchar* data, __global uint* sums, short length) {
  uint sum = ~0u;
  for (int i = 0; i < 2 * length; i++)
    sum = kSteps[(sum ^ data[get_global_id(0) * length + i / 2] >> (i % 2 * 4)) & 15] ^ sum >> 4;
  sums[get_global_id(0)] = ~sum;
}

__kernel void route(__global const int* x, __global int* even, __global int* odd) {
  int value = x[get_global_id(0)];
  __global int* target = value % 2 ? odd : even;
  target[get_global_id(0)] += value;
}
