// The sum of a vector's elements, in pairs.
float total_of_float{{ width }}(float{{ width }} terms) {
    float* term = (float*)&terms;
    #pragma unroll
    for (int left = {{ width // 2 }}; left > 0; left /= 2) {
        #pragma unroll
        for (int i = 0; i < left; i++) term[i] += term[i + left];
    }
    return term[0];
}
