// Kernels of linear algebra and simulation, written as a first course would.

__kernel void saxpy(float a, __global const float* x, __global float* y, int n) {
  int i = get_global_id(0);
  if (i >= n) return;
  y[i] = a * x[i] + y[i];
}

__kernel void naive_matmul(__global const float* a, __global const float* b, __global float* c, int depth) {
  size_t column = get_global_id(0), row = get_global_id(1), width = get_global_size(0);
  float sum = 0;
  for (int k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * width + column];
  c[row * width + column] = sum;
}

#define TILE 16
__attribute__((reqd_work_group_size(TILE, TILE, 1)))
__kernel void tiled_matmul(__global const float* a, __global const float* b, __global float* c, int m, int n, int depth) {
  __local float left[TILE][TILE], right[TILE][TILE];
  int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int start = 0; start < depth; start += TILE) {
    left[y][x] = row < m && start + x < depth ? a[row * depth + start + x] : 0;
    right[y][x] = column < n && start + y < depth ? b[(start + y) * n + column] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

__kernel void transpose(__global const float* in, __global float* out, int width, int height) {
  __local float tile[8][9];
  int x = get_local_id(0), y = get_local_id(1);
  tile[y][x] = in[get_global_id(1) * width + get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[(get_group_id(0) * 8 + y) * height + get_group_id(1) * 8 + x] = tile[x][y];
}

__kernel void tree_sum(__global const float* x, __global float* sums, __local float* scratch, uint n) {
  uint me = get_local_id(0);
  float own = 0;
  for (uint i = get_global_id(0); i < n; i += get_global_size(0)) own += x[i];
  scratch[me] = own;
  for (uint gap = get_local_size(0) / 2; gap > 0; gap >>= 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < gap) scratch[me] += scratch[me + gap];
  }
  if (me == 0) sums[get_group_id(0)] = scratch[0];
}

__kernel void ping_pong_scan(__global const int* x, __global int* y, __local int* from, __local int* to) {
  int me = get_local_id(0);
  from[me] = x[get_global_id(0)];
  for (int gap = 1; gap < get_local_size(0); gap *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    to[me] = me >= gap ? from[me] + from[me - gap] : from[me];
    __local int* other = from;
    from = to;
    to = other;
  }
  y[get_global_id(0)] = from[me];
}

__kernel void relax_in_place(__global float* x, int rounds) {
  int me = get_global_id(0), next = get_group_id(0) * 32 + (get_local_id(0) + 1) % 32;
  while (rounds--) {
    float mean = (x[me] + x[next]) / 2;
    barrier(CLK_GLOBAL_MEM_FENCE);
    x[me] = mean;
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
}

__constant float kBlur[3][3] = {{1, 2, 1}, {2, 4, 2}, {1, 2, 1}};
__kernel void stencil(__global const float* in, __global float* out, int2 size) {
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  float sum = 0;
  for (int dy = -1; dy <= 1; dy++)
    for (int dx = -1; dx <= 1; dx++) {
      int2 near = clamp(at + (int2)(dx, dy), (int2)0, size - 1);
      sum += kBlur[dy + 1][dx + 1] * in[near.y * size.x + near.x];
    }
  out[at.y * size.x + at.x] = sum / 16;
}

__kernel void heat_3d(__global const float* in, __global float* out) {
  size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  size_t w = get_global_size(0), h = get_global_size(1), d = get_global_size(2), i = (z * h + y) * w + x;
  bool edge = x == 0 || y == 0 || z == 0 || x == w - 1 || y == h - 1 || z == d - 1;
  out[i] = edge ? in[i] : (in[i - 1] + in[i + 1] + in[i - w] + in[i + w] + in[i - w * h] + in[i + w * h]) / 6;
}

__kernel void fir(__global const float* x, __constant float* taps, int count, __global float* y) {
  __global const float* window = x + get_global_id(0);
  float sum = 0;
  for (__constant float* tap = taps; tap != taps + count; ++tap) sum = mad(*tap, *window++, sum);
  y[get_global_id(0)] = sum;
}

float3 pull(float4 self, float4 other) {
  float3 gap = other.xyz - self.xyz;
  float inverse = rsqrt(dot(gap, gap) + 0.1f);
  return gap * (other.w * inverse * inverse * inverse);
}

__kernel void n_body(__global const float4* bodies, __global float4* speeds, float step, __local float4* near) {
  float4 self = bodies[get_global_id(0)];
  float3 force = 0;
  for (int group = 0; group < get_num_groups(0); group++) {
    near[get_local_id(0)] = bodies[group * get_local_size(0) + get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < get_local_size(0); i++) force += pull(self, near[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  speeds[get_global_id(0)].xyz += step * force;
}

__kernel void csr_product(__global const int* starts, __global const int* columns, __global const float* values,
                          __global const float* x, __global float* y) {
  int row = get_global_id(0);
  float sum = 0;
  for (int k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
  y[row] = sum;
}

// In fixed point, so that each device escapes at the same step.
__kernel void mandelbrot(__global int* steps, int most) {
  long cx = ((long)get_global_id(0) - 32) << 20, cy = ((long)get_global_id(1) - 16) << 20, x = 0, y = 0;
  int step;
  for (step = 0; step < most; step++) {
    long xx = x * x >> 24, yy = y * y >> 24;
    if (xx + yy > 4L << 24) break;
    y = (x * y >> 23) + cy;
    x = xx - yy + cx;
  }
  steps[get_global_id(1) * get_global_size(0) + get_global_id(0)] = step;
}

__kernel void softmax_rows(__global const float* x, __global float* y, int width) {
  x += get_global_id(0) * width;
  y += get_global_id(0) * width;
  float top = -INFINITY, sum = 0;
  for (int i = 0; i < width; i++) top = fmax(top, x[i]);
  for (int i = 0; i < width; i++) sum += y[i] = exp(x[i] - top);
  for (int i = 0; i < width; i++) y[i] /= sum;
}

float normal_cdf(float x) { return 0.5f * erfc(-x * M_SQRT1_2_F); }
__kernel void black_scholes(__global const float* price, __global float* call, float rate, float spread) {
  float s = exp2(price[get_global_id(0)]);
  float d = (log(s) + rate + spread * spread / 2) / spread;
  call[get_global_id(0)] = s * normal_cdf(d) - exp(-rate) * normal_cdf(d - spread);
}

__kernel void functions(__global const float* in, __global float* out) {
  float x = in[get_global_id(0)], u = fabs(x) + 0.5f, whole, cosine;
  float values[] = {
      sin(x), cos(x), tan(x / 4), atan(x), atan2(x, u), asin(tanh(x) / 2), acos(erf(x) / 2), sinh(x), cosh(x), asinh(x),
      expm1(x), log1p(u), log2(u), log10(u), exp10(x / 4), pow(u, x), pown(x, 3), cbrt(x), hypot(x, u), sqrt(u),
      floor(x), ceil(x), trunc(x), round(x * 2), rint(x), fmod(x, 0.75f), copysign(u, x), sign(x), step(0.2f, x),
      smoothstep(-1.0f, 1.0f, x), mix(x, u, 0.25f), clamp(x, -0.5f, 0.5f), degrees(x) / 50, fract(x, &whole), whole,
      sincos(x, &cosine), cosine, lgamma(u), ldexp(x, 2), cospi(x), fdim(x, 0.1f), isnan(sqrt(x)), signbit(x)};
  for (int i = 0; i < sizeof(values) / sizeof(float); i++) out[get_global_id(0) * 48 + i] = values[i];
}

typedef struct {
  float4 position;
  float speed[3];
  short bounces;
  uchar alive;
} Particle;
typedef struct {
  float step, floor;
  int most_bounces;
} World;

void advance(Particle* p, const World* world) {
  p->position.xyz += world->step * vload3(0, p->speed);
  if (p->position.y < world->floor) {
    p->speed[1] = fabs(p->speed[1]);
    p->alive = ++p->bounces < world->most_bounces;
  }
}

__kernel void particles(__global Particle* all, World world) {
  Particle p = all[get_global_id(0)];
  if (p.alive) advance(&p, &world);
  all[get_global_id(0)] = p;
}

__kernel void normals(__global const float* corners, __global float* out) {
  size_t i = get_global_id(0);
  float3 a = vload3(3 * i, corners), b = vload3(3 * i + 1, corners), c = vload3(3 * i + 2, corners);
  float3 normal = normalize(cross(b - a, c - a));
  if (all(normal < 0.5f) || any(a > 2)) normal = select(normal.zxy, -normal, b > c);
  vstore4((float4)(normal, distance(a, b)), i, out);
}

__kernel void halves(__global const half* x, __global half* y) {
  vstore_half4(vload_half4(get_global_id(0), x).wzyx * 3, get_global_id(0), y);
}
