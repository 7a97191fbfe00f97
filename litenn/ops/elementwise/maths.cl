// Division that rounds down, as Python's does.
int floor_divide_int(int a, int b) {
    if (b == 0 || b == -1) return (int)((uint)a * (uint)b);  // a / 0 and INT_MIN / -1 would trap
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// The remainder that goes with floor_divide_int: it has the sign of b.
int remainder_int(int a, int b) {
    if (b == 0 || b == -1) return 0;
    const int rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// The remainder with the sign of b.
float remainder_float(float a, float b) {
    const float rest = fmod(a, b);
    if (rest == 0.0f) return copysign(0.0f, b);
    return (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// floor(a / b) would be one too high where the quotient rounds up to a whole number, as 1 / 0.1f does.
float floor_divide_float(float a, float b) {
    if (b == 0.0f) return a / b;
    const float rest = fmod(a, b);
    return rint((a - rest) / b) - (rest != 0.0f && (rest < 0.0f) != (b < 0.0f));
}

// Whether `sum`, which is a + b modulo 2^32, has wrapped around. Its sign then differs from that of both.
int add_overflows(int a, int b, int sum) {
    return ((a ^ sum) & (b ^ sum)) < 0;
}

// Whether a - b has wrapped around. Adding b again then wraps back.
int subtract_overflows(int a, int b, int difference) {
    return add_overflows(difference, b, a);
}

// Whether a * b has wrapped around, which moves it by 2^32 or more. Floats show that, and quicker than longs.
int multiply_overflows(int a, int b, int product) {
    return fabs((float)a * (float)b - (float)product) > 0x1p30f;
}

// By repeated squaring, modulo 2^32.
uint power_int(uint base, uint exponent) {
    uint result = 1, square = base;
    for (uint bits = exponent; bits != 0; bits >>= 1) {
        if (bits & 1) result *= square;
        square *= square;
    }
    return result;
}

// Whether the power is no int. Unless the base is -1, 0 or 1, that shows within 32 factors.
int power_overflows(int base, int exponent) {
    long power = 1;
    for (int factors = 0; factors < min(exponent, 32) && power == (int)power; factors++) power *= base;
    return power != (int)power;
}

// An int that sorts as x does, with NaN on top. Unlike fmax, an integer max cannot lose a NaN.
int sort_key(float x) {
    const int bits = as_int(x);
    return x != x ? INT_MAX : bits ^ ((bits >> 31) & INT_MAX);
}

// The inverse of sort_key.
float from_sort_key(int key) {
    return as_float(key ^ ((key >> 31) & INT_MAX));
}

// e^r - 1 for |r| <= 0.35, by its Taylor series.
float expm1_near_zero(float r) {
    const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    return r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
}

// e^x without calls or branches, so that a CPU computes a whole vector of them at once.
// With x = n ln 2 + r, it is 2^n e^r. ln 2 comes in two parts, the first of which multiplies exactly.
float vector_exp(float x) {
    const float bounded = x < -104.0f ? -104.0f : x > 89.0f ? 89.0f : x;
    const float rounder = 0x1.8p23f;  // adding this leaves the nearest whole number in the low bits
    const float shifted = bounded * M_LOG2E_F + rounder;
    const float n = shifted - rounder;
    const float r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    const int power = as_int(shifted) - as_int(rounder);
    const int first = power >> 1;  // 2^n alone may lie outside a float's range, so it comes in two factors
    return (1.0f + expm1_near_zero(r)) * as_float((first + 127) << 23) * as_float((power - first + 127) << 23);
}

// vector_exp for x <= 0, in fewer steps. It gives 0 in place of a subnormal number, which would be slow.
float exp_up_to_one(float x) {
    const float rounder = 0x1.8p23f + 127;  // the low bits then hold the exponent of 2^n
    const float shifted = x * M_LOG2E_F + rounder;
    const float n = shifted - rounder;
    const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const float tail = 0.49999231f + r * 0.16667115f + r * r * (0.04189016f + r * 0.00831253f);  // fitted
    const float power = (1.0f + r + r * r * tail) * as_float(as_uint(shifted) << 23);
    return x < -87.0f ? 0.0f : power;
}

// 2^x for x <= 0, in the manner of exp_up_to_one. It gives 0 below 2^-80, whose multiples may be subnormal.
float vector_exp2(float x) {
    const float rounder = 0x1.8p23f + 127;
    const float r = x - (x + rounder - rounder), r2 = r * r;
    const float tail = 0.0555033237f + r * 0.00961843692f + r2 * (1.33988739e-3f + r * 1.5353362e-4f);  // fitted
    const float power = 1.0f + r * (0.693147182f + r * 0.240226477f + r2 * tail);
    return x < -80.0f ? 0.0f : power * as_float(as_uint(x + rounder) << 23);
}

// e^x - 1, in the manner of vector_exp.
float vector_expm1(float x) {
    return fabs(x) < 0.35f ? expm1_near_zero(x) : vector_exp(x) - 1.0f;
}

// Some drivers' tanh overflows. Beyond 10 the result is 1 anyway.
float bounded_tanh(float x) {
    return tanh(x < -10.0f ? -10.0f : x > 10.0f ? 10.0f : x);
}

// tanh, in the manner of vector_exp.
float vector_bounded_tanh(float x) {
    const float e = vector_expm1(-2.0f * fabs(x));
    return copysign(e / (e + 2.0f), x);
}

// sinh x, in the manner of vector_exp. e^x overflows before e^x / 2 does, so that comes from its root.
// Near 0 the two halves would cancel, and a Taylor series takes their place.
__attribute__((always_inline)) float vector_sinh(float x) {
    const float root = vector_exp(0.5f * fabs(x)), rising = 0.5f * root * root, z = x * x;
    const float tail = 1.0f / 120 + z * (1.0f / 5040 + z * (1.0f / 362880 + z * (1.0f / 39916800)));
    return copysign(z < 1.0f ? x + x * z * (1.0f / 6 + z * tail) : rising - 0.25f / rising, x);
}

// cosh x, in the manner of vector_sinh.
__attribute__((always_inline)) float vector_cosh(float x) {
    const float root = vector_exp(0.5f * fabs(x)), rising = 0.5f * root * root;
    return rising + 0.25f / rising;
}

// Splits x into 2^n m with m near 1, and gives log m = 2 atanh((m - 1) / (m + 1)).
__attribute__((always_inline)) float log_of_mantissa(float x, float* n) {
    const bool is_tiny = x < FLT_MIN;  // a subnormal number lacks the leading bit
    const int bits = as_int(is_tiny ? x * 0x1p23f : x) & INT_MAX;
    const int power = (bits - as_int(M_SQRT1_2_F)) >> 23;
    const float f = as_float(bits - power * (1 << 23)) - 1.0f;
    const float s = f / (2.0f + f), z = s * s;
    const float tail = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    *n = is_tiny ? power - 23 : power;
    return f - s * (f - tail);
}

// A logarithm of x, given the `result` that holds if x is finite and above 0.
__attribute__((always_inline)) float log_or_limit(float x, float result) {
    return x == 0.0f ? -INFINITY : x < 0.0f ? NAN : x < INFINITY ? result : x;
}

// log x, in the manner of vector_exp.
__attribute__((always_inline)) float vector_log(float x) {
    float n;
    const float rest = log_of_mantissa(x, &n);
    return log_or_limit(x, n * 0.693359375f + (rest - n * 2.12194440e-4f));
}

// log2 x. It is exact for a power of two, which OpenCL does not promise of its own.
__attribute__((always_inline)) float binary_log(float x) {
    float n;
    const float rest = log_of_mantissa(x, &n);
    return log_or_limit(x, n + rest * M_LOG2E_F);
}

// log10 x. log10 2 comes in two parts, the first of which multiplies exactly. So 1000 gives just 3.
__attribute__((always_inline)) float decimal_log(float x) {
    float n;
    const float rest = log_of_mantissa(x, &n);
    return log_or_limit(x, n * 0.30078125f + (rest * M_LOG10E_F + n * 2.48745664e-4f));
}

// log(1 + x). The second term restores what rounding 1 + x lost.
float vector_log1p(float x) {
    const float sum = 1.0f + x;
    return vector_log(sum) + (sum > 0.0f && sum < 4.0f ? (x - (sum - 1.0f)) / sum : 0.0f);
}

// atanh x = log((1 + x) / (1 - x)) / 2, in a form that keeps its digits near 0.
__attribute__((always_inline)) float vector_atanh(float x) {
    return copysign(0.5f * vector_log1p(2.0f * fabs(x) / (1.0f - fabs(x))), x);
}

// erf x, in the manner of vector_exp. It is s / sqrt(1 + s^2) for an s that a fitted polynomial gives.
// As s grows, its error matters ever less.
float vector_erf(float x) {
    const float z = x * x, z2 = z * z;
    const float high = 1.46018904e-3f + z * 9.33394088e-5f + z2 * (2.51250313e-5f + z * (-1.59310625e-6f + z * 2.18812838e-7f));
    const float s = x * (1.12837921f + z * 0.342219707f + z2 * (0.0804802929f + z * 0.0125898025f + z2 * high));
    const float ratio = s / sqrt(1.0f + s * s);
    return z > 16.0f ? copysign(1.0f, x) : ratio;
}

// log2 of the chance that a standard normal number lies further from 0 than x, by a fitted polynomial.
// That falls all the way to -infinity, and its error grows only as the chance vanishes.
float log2_of_tails(float x) {
    const float a = fabs(x);
    const float high = -2.04842217e-4f + a * (-1.52783163e-4f + a * (3.1178537e-5f - a * 2.04778939e-6f));
    return a * (-1.151106f + a * (-0.459198236f + a * (-0.0525362566f + a * (7.13631278e-3f + a * high))));
}

// The chance that such a number lies below x. erf takes a GPU twice as long, and cancels below 0.
float normal_cdf(float x) {
    return fabs((x > 0.0f ? 1.0f : 0.0f) - 0.5f * exp2(log2_of_tails(x)));
}

// normal_cdf, with NVIDIA's instruction for the power.
float ptx_normal_cdf(float x) {
    return fabs((x > 0.0f ? 1.0f : 0.0f) - 0.5f * ptx_exp2(log2_of_tails(x)));
}

// The chance that a standard normal number lies below x. A CPU has no instruction for exp2, so erf is quicker.
float vector_normal_cdf(float x) {
    return 0.5f + 0.5f * vector_erf(x * M_SQRT1_2_F);
}

// The 32 bits that begin `shift` bits into the first of two words.
uint bits_from(uint first, uint second, int shift) {
    return first << shift | second >> 1 >> (31 - shift);
}

// The fraction of x / 2pi in 64 bits, for any x >= 1 (Payne and Hanek 1983). x is an integer times a power of
// two, and that power decides which bits of 1 / 2pi count: earlier ones give whole turns, later ones nothing.
__attribute__((always_inline)) ulong fraction_of_turn(float x) {
    const int power = (as_int(x) >> 23) - 127;
    const uint whole = (as_uint(x) & 0x7fffff) | 0x800000;
    const bool skips_64 = power & 64, skips_32 = power & 32;
    const uint a = skips_64 ? 0x220a94fe : 0x00000051, b = skips_64 ? 0x13abe8fa : 0x7cc1b727;
    const uint c = skips_64 ? 0x9a6ee06d : 0x220a94fe, d = skips_64 ? 0xb14acc9e : 0x13abe8fa;
    const uint e = skips_64 ? 0x21c820ff : 0x9a6ee06d;
    const uint high = bits_from(skips_32 ? b : a, skips_32 ? c : b, power & 31);
    const uint middle = bits_from(skips_32 ? c : b, skips_32 ? d : c, power & 31);
    const uint low = bits_from(skips_32 ? d : c, skips_32 ? e : d, power & 31);
    return ((ulong)(whole * high) << 32) + (ulong)whole * middle + ((ulong)whole * low >> 32);
}

// sin(r + quarter * pi / 2) for |r| <= 1, by the Taylor series of the sine or of the cosine.
__attribute__((always_inline)) float sine_near_quarter(float r, uint quarter) {
    const float s = r * r;
    const float sine = r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
    const float tail = -1.0f / 720 + s * (1.0f / 40320 - s * (1.0f / 3628800));
    const float cosine = 1.0f + s * (-0.5f + s * (1.0f / 24 + s * tail));
    const float value = quarter & 1 ? cosine : sine;
    return quarter & 2 ? -value : value;
}

// sin(|x| + quarters * pi / 2), in the manner of vector_exp: from the nearest quarter turn.
__attribute__((always_inline)) float shifted_sine(float x, uint quarters) {
    const float size = fabs(x);
    const ulong turn = fraction_of_turn(size);
    const uint quarter = (size < 1.0f ? 0 : ((uint)(turn >> 32) + (1 << 29)) >> 30) + quarters;
    const float rest = as_int((uint)(turn >> 30)) * 0x1p-32f + (int)((uint)turn & 0x3fffffff) * 0x1p-62f;
    const float value = sine_near_quarter(size < 1.0f ? size : rest * M_PI_2_F, quarter);
    return size < INFINITY ? value : NAN;
}

// sin x, in the manner of vector_exp.
__attribute__((always_inline)) float vector_sin(float x) {
    return shifted_sine(x, as_int(x) < 0 ? 2 : 0);
}

// cos x, in the manner of vector_exp.
__attribute__((always_inline)) float vector_cos(float x) {
    return shifted_sine(x, 1);
}

// The tangent, from the two above.
__attribute__((always_inline)) float vector_tan(float x) {
    return vector_sin(x) / vector_cos(x);
}

// atan2(y, x), in the manner of vector_exp. Mirrored into the first eighth of a turn, the point lies within
// pi / 8 of the axis or of the diagonal. A Taylor series gives its angle from there.
__attribute__((always_inline)) float angle_of(float y, float x) {
    const bool is_steep = fabs(y) > fabs(x);
    const float low = fabs(is_steep ? x : y), high = fabs(is_steep ? y : x);
    const float slope = low != high ? low / high : low == 0.0f ? 0.0f : 1.0f;  // 0 / 0 and inf / inf are NaN
    const bool is_diagonal = slope > M_SQRT2_F - 1.0f;
    const float r = is_diagonal ? (slope - 1.0f) / (slope + 1.0f) : slope, s = r * r;
    const float tail = 1.0f / 9 + s * (-1.0f / 11 + s * (1.0f / 13 + s * (-1.0f / 15 + s * (1.0f / 17))));
    const float series = r + r * s * (-1.0f / 3 + s * (1.0f / 5 + s * (-1.0f / 7 + s * tail)));
    const float in_eighth = is_diagonal ? M_PI_4_F + series : series;
    const float in_quarter = is_steep ? M_PI_2_F - in_eighth : in_eighth;
    return copysign(as_int(x) < 0 ? M_PI_F - in_quarter : in_quarter, y);
}

// asin x, as the angle of a point on the unit circle. 1 - x * x would lose its digits near 1.
__attribute__((always_inline)) float vector_asin(float x) {
    return angle_of(x, sqrt((1.0f - x) * (1.0f + x)));
}

// acos x, in the manner of vector_asin.
__attribute__((always_inline)) float vector_acos(float x) {
    return angle_of(sqrt((1.0f - x) * (1.0f + x)), x);
}

// a * b, but 0 times infinity is 0. That suits an infinity which stands for a number that has overflowed.
float product_or_zero(float a, float b) {
    const float product = a * b;
    return product != product && a == a && b == b ? 0.0f : product;
}
