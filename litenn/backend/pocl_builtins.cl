// The common built-in functions, with all that litenn's own kernels call. Reading the header that
// declares all of OpenCL's takes PoCL longer than compiling a kernel does.
#define PURE __attribute__((overloadable, const))
#define ORDERED(T) T PURE min(T, T); T PURE max(T, T); T PURE clamp(T, T, T);
#define INTEGER(T) ORDERED(T) ORDERED(u##T) u##T PURE abs(T); u##T PURE abs(u##T);
#define LOADS(n) float##n __attribute__((overloadable, pure)) vload##n(size_t, const __global float*);
INTEGER(char) INTEGER(short) INTEGER(long) ORDERED(float) ORDERED(uint)
int PURE clamp(int, int, int);
uint PURE abs(int), PURE abs(uint);
LOADS(2) LOADS(4) LOADS(8) LOADS(16)
float PURE erf(float), PURE tanh(float);
float PURE exp(float), PURE exp2(float), PURE expm1(float), PURE log(float), PURE log1p(float);
float PURE sin(float), PURE cos(float), PURE tan(float), PURE asin(float), PURE acos(float), PURE atan(float);
float PURE sinh(float), PURE cosh(float), PURE asinh(float), PURE acosh(float), PURE atanh(float);
float PURE fmod(float, float), PURE hypot(float, float), PURE ldexp(float, int), PURE pow(float, float);
float __attribute__((overloadable, pure)) vload_half(size_t, const half*);
void __attribute__((overloadable)) vstore_half_rte(float, size_t, half*);
int PURE convert_int_sat(float);
uint PURE convert_uint_sat(float);
int PURE popcount(int);
uint PURE popcount(uint);
ulong PURE upsample(uint, uint);
size_t PURE get_global_id(uint), PURE get_global_offset(uint), PURE get_group_id(uint), PURE get_local_id(uint);
void __attribute__((overloadable, convergent)) barrier(cl_mem_fence_flags);
void __attribute__((overloadable)) mem_fence(cl_mem_fence_flags);
int __attribute__((overloadable)) atomic_inc(volatile __global int*);
int __attribute__((overloadable)) atomic_inc(volatile __local int*);
uint __attribute__((overloadable)) atomic_or(volatile __local uint*, uint);
int __attribute__((overloadable)) atomic_add(volatile __global int*, int);
int __attribute__((overloadable)) atomic_cmpxchg(volatile __global int*, int, int);
// PoCL 3.0's own versions of these keep a loop from being vectorised.
// They would clash with its header, which defines this guard as nothing.
#if _OPENCL_H_ + 0
#define INLINED(name, builtin) static float PURE name(float x) { return builtin(x); }
INLINED(ceil, __builtin_ceilf) INLINED(floor, __builtin_floorf) INLINED(rint, __builtin_rintf)
INLINED(fabs, __builtin_fabsf) INLINED(sqrt, __builtin_sqrtf)
static float PURE rsqrt(float x) { return 1.0f / sqrt(x); }
static float PURE copysign(float x, float y) { return __builtin_copysignf(x, y); }
static int PURE min(int a, int b) { return b < a ? b : a; }
static int PURE max(int a, int b) { return a < b ? b : a; }
#undef INLINED
#endif
#undef PURE
#undef ORDERED
#undef INTEGER
#undef LOADS
// PoCL's own does nothing. A line of the cache holds 16 floats.
#undef prefetch
#define prefetch(p, n) _Pragma("nounroll") for (int line = 0; line < (n); line += 16) __builtin_prefetch((p) + line, 0, 2)
