// Transposes a square of vectors. Sorting the floats into even and odd ones rotates the bits of each
// float's place by one, so after {{ width.bit_length() - 1 }} rounds its row and its column have traded places.
__attribute__((always_inline)) void transpose{{ width }}(float{{ width }}* square) {
    #pragma unroll
    for (int round = 1; round < {{ width }}; round *= 2) {
        float{{ width }} before[{{ width }}];
        #pragma unroll
        for (int i = 0; i < {{ width }}; i++) before[i] = square[i];
        #pragma unroll
        for (int i = 0; i < {{ width // 2 }}; i++) {
            square[i] = (float{{ width }})(before[2 * i].even, before[2 * i + 1].even);
            square[i + {{ width // 2 }}] = (float{{ width }})(before[2 * i].odd, before[2 * i + 1].odd);
        }
    }
}
