// 32 random bits for one element of one draw: Philox 2x32 with ten rounds (Salmon et al. 2011).
// It keeps no state, so elements can be drawn in any order, and come out the same on every device.
uint random_bits(uint key, uint draw, uint position) {
    uint left = position, right = draw;
    #pragma unroll
    for (int round = 0; round < 10; round++) {
        const ulong product = (ulong)left * 0xD256D193u;
        left = (uint)(product >> 32) ^ key ^ right;
        right = (uint)product;
        key += 0x9E3779B9u;
    }
    return left;
}

// Uniform in [0, 1): a float has room for 24 of the bits.
float random_uniform(uint key, uint draw, uint position) {
    return (int)(random_bits(key, draw, position) >> 8) * 0x1p-24f;
}

// The same, in steps as fine as 2^-32 near 0, for events too rare for 24 bits.
float random_fine_uniform(uint key, uint draw, uint position) {
    return min(random_bits(key, draw, position) * 0x1p-32f, 1.0f - 0x1p-24f);
}
