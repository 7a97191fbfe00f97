const int j = item % {{ tap_rows }};
const int channel = item / {{ tap_rows }} % CHANNELS;
const int first_row = item / ({{ tap_rows }} * CHANNELS) * ROWS_IN_PART;  // rows count (image, {{ "z, " if is_volume }}y)

{{ vector }} sums[TAPS_X] = {0};
for (int row = first_row; row < min(first_row + ROWS_IN_PART, {{ rows }}); row++) {
{% if is_volume %}
    const int volume = row / (OUT_D * OUT_H) * CHANNELS + channel, z = row / OUT_H % OUT_D, y = row % OUT_H;
    __global const float* pixels = image + (volume * DEPTH + z * STRIDE_Z) * PLANE + y * STRIDE_Y * ROW_STRIDE;
    __global const float* grads = dy + ((volume * OUT_D + z) * OUT_H + y) * OUT_W;
{% else %}
    const int plane = row / OUT_H * CHANNELS + channel, y = row % OUT_H;
    __global const float* pixels = image + plane * PLANE + y * STRIDE_Y * ROW_STRIDE;
    __global const float* grads = dy + (plane * OUT_H + y) * OUT_W;
{% endif %}
    for (int first_x = 0; first_x < OUT_W; first_x += WIDTH) {
{% if is_ragged %}
        // The last vector steps back to end at the edge, and leaves out what the one before it has counted.
        const int left = min(first_x, OUT_W - WIDTH);
        const int{{ width }} is_new = left + (int{{ width }})({{ range(width) | join(", ") }}) >= first_x;
        #pragma unroll
        for (int i = 0; i < TAPS_X; i++) {
            sums[i] = is_new ? sums[i] + load(grads + left) * load(pixels + left + tap(j, i)) : sums[i];
        }
{% else %}
        #pragma unroll
        for (int i = 0; i < TAPS_X; i++) sums[i] += load(grads + first_x) * load(pixels + first_x + tap(j, i));
{% endif %}
    }
}
#pragma unroll
for (int i = 0; i < TAPS_X; i++) {
    __global float* place = partial_sums + (item * TAPS_X + i) * WIDTH;
    for (int k = 0; k < WIDTH; k++) place[k] = ((float*)&sums[i])[k];
}
