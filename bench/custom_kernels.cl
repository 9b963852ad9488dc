#define TILE 16

__kernel void matmul(__global const float* restrict a, __global const float* restrict b, __global float* restrict c, int n) {
  __local float left[TILE][TILE];
  __local float right[TILE][TILE];
  int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * n + column] = sum;
}

__kernel void stencil(__global const float* restrict in, __global float* restrict out, int n) {
  int x = get_global_id(0), y = get_global_id(1);
  float sum = in[y * n + x] + in[max(y - 1, 0) * n + x] + in[min(y + 1, n - 1) * n + x];
  out[y * n + x] = (sum + in[y * n + max(x - 1, 0)] + in[y * n + min(x + 1, n - 1)]) * 0.2f;
}

__kernel void reduction(__global const float* restrict x, __global float* restrict sums, int n) {
  __local float own[256];
  int me = get_local_id(0);
  float sum = 0;
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += x[i];
  own[me] = sum;
  for (int gap = 128; gap > 0; gap /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < gap) own[me] += own[me + gap];
  }
  if (me == 0) sums[get_group_id(0)] = own[0];
}
