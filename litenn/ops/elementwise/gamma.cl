// log Gamma(2 + z) for |z| <= 1/2, by a fitted polynomial.
__attribute__((always_inline)) float log_gamma_near_two(float z) {
    const float high = 2.87882691e-3f + z * (-1.18583771e-3f + z * (5.70346922e-4f - z * 2.53861827e-4f));
    const float middle = -0.0673522813f + z * (0.0205816306f + z * (-7.38617764e-3f + z * high));
    return z * (0.422784335f + z * (0.322467018f + z * middle));
}

// log |Gamma(x)| for x >= -1/2. A small x is moved next to 2 by Gamma(x + 1) = x Gamma(x), which keeps the
// digits around the zeros at 1 and 2. A large one takes Stirling's series.
__attribute__((always_inline)) float log_gamma_from_minus_half(float x) {
    const float whole = rint(x), r = 1.0f / x, r2 = r * r;
    const float logarithm = vector_log(whole == 0.0f ? fabs(x + x * x) : whole == 3.0f ? x - 1.0f : x);
    const float moved = whole < 2.0f ? -logarithm : whole > 2.0f ? logarithm : 0.0f;
    const float series = r * (1.0f / 12 + r2 * (-1.0f / 360 + r2 * (1.0f / 1260 - r2 * (1.0f / 1680))));
    const float stirling = (x - 0.5f) * (logarithm - 1.0f) + (0.418938533f + series);  // (log 2pi - 1) / 2
    return whole < 4.0f ? log_gamma_near_two(x - whole) + moved : stirling;
}

// log |Gamma(x)|, without calls or branches, so that a CPU computes a whole vector of them at once.
// A negative x is mirrored by Gamma(x) Gamma(-x) = -pi / (x sin(pi x)).
__attribute__((always_inline)) float log_gamma(float x) {
    const bool is_mirrored = x < -0.5f;
    const float direct = log_gamma_from_minus_half(is_mirrored ? -x : x);
    const float angle = M_PI_F * fabs(x - rint(x));
    const float sine = angle < 1.0f ? sine_near_quarter(angle, 0) : sine_near_quarter(angle - M_PI_2_F, 1);
    const float mirrored = x == rint(x) ? INFINITY : -vector_log(-x * sine * M_1_PI_F) - direct;
    return is_mirrored ? mirrored : direct;
}

// x^n for n < 64, from the bits of n. A loop would keep some compilers from vectorising the one around it.
__attribute__((always_inline)) float whole_power(float x, int n) {
    const float x2 = x * x, x4 = x2 * x2, x8 = x4 * x4, x16 = x8 * x8;
    const float low = (n & 1 ? x : 1.0f) * (n & 2 ? x2 : 1.0f) * (n & 4 ? x4 : 1.0f);
    return low * (n & 8 ? x8 : 1.0f) * (n & 16 ? x16 : 1.0f) * (n & 32 ? x16 * x16 : 1.0f);
}

// The sum of (x + k)^-s over k = 0, 1, ... for x >= 0: six terms, and Euler and Maclaurin's series for the
// rest. For s = 1 the sum has no limit. Leaving out its infinite constant gives -digamma(x).
__attribute__((always_inline)) float zeta_from_zero(int s, float x) {
    const float r = 1.0f / (x + 6.0f), r2 = r * r;
    const float tail = 1.0f / 30240 - (s + 5) * (s + 6) * r2 * (1.0f / 1209600);
    const float series = 1.0f / 12 - (s + 1) * (s + 2) * r2 * (1.0f / 720 - (s + 3) * (s + 4) * r2 * tail);
    const float integral = s == 1 ? -vector_log(x + 6.0f) : whole_power(r, s - 1) / (s - 1.0f);
    float sum = whole_power(r, s) * (0.5f + s * r * series);
    #pragma unroll
    for (int k = 5; k >= 0; k--) sum += whole_power(1.0f / (x + k), s);
    return sum + integral;
}

// That sum for any x. Its terms with x + k < 0 are, but for their sign, the difference of two such sums.
__attribute__((always_inline)) float hurwitz_zeta(int s, float x) {
    const float above = zeta_from_zero(s, x < 0.0f ? x - floor(x) : x), sign = s % 2 == 0 ? 1.0f : -1.0f;
    const float below = zeta_from_zero(s, ceil(x) - x), beyond = zeta_from_zero(s, 1.0f - x);
    return x < 0.0f ? above + sign * below - sign * beyond : above;
}
