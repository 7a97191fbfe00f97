// The first 12 bits of x. A product of two such numbers is exact.
float leading_bits(float x) {
    return as_float(as_uint(x) & 0xfffff000u);
}

// alpha * x less the nearest multiple of pi, which is the period of all that Snake needs.
// Rounding a large product would lose the angle, so the product and pi both come in parts.
__attribute__((always_inline)) float snake_angle(float x, float alpha) {
    const float x_high = leading_bits(x), alpha_high = leading_bits(alpha);
    const float small_part = alpha_high * (x - x_high) + (alpha - alpha_high) * x;
    const float rounder = 0x1.8p23f;  // adding this drops the fraction
    const float turns = alpha * x * M_1_PI_F + rounder - rounder;
    const float large_part = alpha_high * x_high - turns * 3.140625f - turns * 9.67502594e-4f;
    const float angle = large_part + small_part - turns * 1.50995799e-7f;
    return angle < -1.6f ? -1.6f : angle > 1.6f ? 1.6f : angle;  // beyond millions of turns, only stay in range
}

// sin(r) for |r| <= 1.6, by its Taylor series. With no call and no branch, a CPU does a vector at once.
float snake_sine(float r) {
    const float s = r * r;
    const float tail = -1.0f / 5040 + s * (1.0f / 362880 - s * (1.0f / 39916800));
    return r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * tail));
}

// cos(r), likewise.
float snake_cosine(float r) {
    const float s = r * r;
    const float tail = 1.0f / 40320 + s * (-1.0f / 3628800 + s * (1.0f / 479001600));
    return 1.0f + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * tail)));
}

// sin(alpha * x) / alpha, given that sine. Its limit at alpha = 0 is x.
float sine_over_alpha(float sine, float x, float alpha) {
    return fabs(alpha * x) < 1e-4f ? x : sine / alpha;
}

// x + sin(alpha * x)^2 / alpha.
__attribute__((always_inline)) float snake_value(float x, float alpha) {
    const float sine = snake_sine(snake_angle(x, alpha));
    return x + sine * sine_over_alpha(sine, x, alpha);
}

// Snake's derivative by x: 1 + sin(2 * alpha * x).
__attribute__((always_inline)) float snake_by_x(float x, float alpha) {
    const float angle = snake_angle(x, alpha);
    return 1.0f + 2.0f * snake_sine(angle) * snake_cosine(angle);
}

// Snake's derivative by alpha, in a form that tends to x * x near alpha = 0 without cancelling.
__attribute__((always_inline)) float snake_by_alpha(float x, float alpha) {
    const float angle = snake_angle(x, alpha);
    const float ratio = sine_over_alpha(snake_sine(angle), x, alpha);
    return ratio * (2.0f * x * snake_cosine(angle) - ratio);
}
