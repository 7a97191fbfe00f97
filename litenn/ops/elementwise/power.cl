// The first 12 bits of x. A product of two such numbers is exact.
float leading_bits(float x) {
    return as_float(as_uint(x) & 0xfffff000);
}

// log x for a finite x > 0, as vector_log finds it, but with 12 leading bits and a `rest` that has 24 more.
__attribute__((always_inline)) float long_log(float x, float* rest) {
    const bool is_tiny = x < FLT_MIN;
    const int bits = as_int(is_tiny ? x * 0x1p23f : x), power = (bits - as_int(M_SQRT1_2_F)) >> 23;
    const float f = as_float(bits - power * (1 << 23)) - 1.0f, n = is_tiny ? power - 23 : power;
    const float s = f / (2.0f + f), s_high = leading_bits(s), divisor = leading_bits(2.0f + f), z = s * s;
    const float s_low = (f - s_high * divisor - s_high * (f - (divisor - 2.0f))) / (2.0f + f);
    const float tail = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9 + z * (2.0f / 11)))));
    const float small = 2.0f * s_low + s * tail - n * 2.12194440e-4f;
    const float high = leading_bits(n * 0.693359375f + 2.0f * s_high + small);
    *rest = n * 0.693359375f - high + 2.0f * s_high + small;
    return high;
}

// e^(high + low) for a sum within 104 of 0, as vector_exp finds it, but rounded only once.
__attribute__((always_inline)) float long_exp(float high, float low) {
    const float rounder = 0x1.8p23f, shifted = (high + low) * M_LOG2E_F + rounder, n = shifted - rounder;
    const float r_high = high - n * 0.693359375f, r_low = low + n * 2.12194440e-4f, r = r_high + r_low;
    const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040 + r * (1.0f / 40320))));
    const float sum = 1.0f + r, lost = r - (sum - 1.0f) + (r_high - r + r_low) * sum;
    const float near_one = sum + (lost + r * r * (0.5f + r * (1.0f / 6 + r * tail)));
    const uint power = as_int(shifted) - as_int(rounder), first = (int)power >> 1;
    return near_one * as_float((first + 127) << 23) * as_float((power - first + 127) << 23);
}

// x^y, in the manner of vector_exp. y multiplies any error of the logarithm, so that needs more than 24 bits.
__attribute__((always_inline)) float vector_pow(float x, float y) {
    const float size = fabs(x), y_high = leading_bits(y);
    float log_low;
    const float log_high = long_log(size, &log_low);
    const float rough = y * (size == 0.0f ? -INFINITY : size < INFINITY ? log_high : size);
    const float within_range = long_exp(y_high * log_high, (y - y_high) * log_high + y * log_low);
    const float beyond = rough > 0.0f ? INFINITY : rough < 0.0f ? 0.0f : NAN;
    const float power = y == 0.0f || size == 1.0f ? 1.0f : fabs(rough) < 104.0f ? within_range : beyond;
    // A negative x has only whole powers. Each y from 2^24 on is even.
    const float bounded = fabs(y) >= 0x1p24f ? 0.0f : y;
    const int whole = bounded == bounded ? bounded : 0.0f;
    if (whole != bounded) return x < 0.0f && x > -INFINITY ? NAN : power;
    return as_int(x) < 0 && whole % 2 != 0 ? -power : power;
}
