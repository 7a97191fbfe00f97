// The real (0) or imaginary (1) part of e^(-2 pi i step / n), for a step below n. A float cannot hold a large
// angle exactly, so the nearest whole quarter turns are taken off first, in integers.
__attribute__((always_inline)) float root_of_unity(uint step, uint n, int part) {
    const uint quarters = (int)(4.0f * step / n + 0.5f);
    const int rest = as_int(4 * step - quarters * n);  // small, even if both products wrap around
    const float turn = (float)rest / n, excess = 4.371139e-8f;  // of M_PI_2_F, which would bias every root
    return sine_near_quarter(turn * M_PI_2_F - turn * excess, quarters + 1 + part);
}

// A part of e^(-pi i j^2 / n).
__attribute__((always_inline)) float chirp_at(uint j, uint n, int part) {
    return root_of_unity((ulong)j * j % (2 * n), 2 * n, part);
}
