const int first_y = item % BANDS * BAND;
const int plane = item / BANDS;  // counts (image, channel, filter{{ ", z" if is_volume }})
// The last band and the last vector step back to end at the edge, so that no load needs a check.
const int top = min(first_y, OUT_H - BAND);
{% if is_volume %}
const int volume = plane / OUT_D, layer = volume / FILTERS * DEPTH + plane % OUT_D * STRIDE_Z;
__global const float* pixels = image + layer * PLANE + top * STRIDE_Y * ROW_STRIDE;
__global const float* weights = filters + volume % (CHANNELS * FILTERS) * (TAP_ROWS * TAPS_X);
{% else %}
__global const float* pixels = image + plane / FILTERS * PLANE + top * STRIDE_Y * ROW_STRIDE;
__global const float* weights = filters + plane % (CHANNELS * FILTERS) * (TAPS_Y * TAPS_X);
{% endif %}

for (int first_x = 0; first_x < OUT_W; first_x += WIDTH) {
    const int left = min(first_x, OUT_W - WIDTH);
    {{ vector }} sums[BAND] = {0};
{% if is_small %}
    #pragma unroll
{% endif %}
    for (int j = 0; j < {{ tap_rows }}; j++) {
        #pragma unroll
        for (int i = 0; i < TAPS_X; i++) {
            const float weight = weights[j * TAPS_X + i];
            #pragma unroll
            for (int r = 0; r < BAND; r++) {
                sums[r] += weight * load(pixels + r * STRIDE_Y * ROW_STRIDE + left + tap(j, i));
            }
        }
    }
    #pragma unroll
    for (int r = 0; r < BAND; r++) {
        const int y = top + r;
        if (y < first_y) continue;  // the band above has it
        for (int k = 0; k < WIDTH; k++) {
            const int x = left + k;
            const float dot_product = ((float*)&sums[r])[k];
            {{ epilogue | indent(12) }}
        }
    }
}
