{% from "ops/conv/direct_parts.cl" import each_weight, load_column %}
{% if is_last %}
const int pack = (uint)item % PACKS, x = (uint)item / PACKS % OUT_W;
const int top = (uint)item / (PACKS * OUT_W) % BANDS * BAND, n = (uint)item / (PACKS * OUT_W * BANDS);
{% else %}
const int x = (uint)item % OUT_W, top = (uint)item / OUT_W % BANDS * BAND;
const int pack = (uint)item / (OUT_W * BANDS) % PACKS, n = (uint)item / (OUT_W * BANDS * PACKS);
{% endif %}

float sums[BAND][PACK_OUT] = { {0.0f} };
#pragma unroll {{ columns_unrolled }}
for (int i = 0; i < TAPS_X; i++) {
    const int column = x * STRIDE_X + i * DILATION_X - BEFORE_X;
{% if is_spread %}
    // The image counts as spread out with zeros, and taps that fall on those are left out.
    if (column < 0 || column >= WIDTH * SPREAD_X || column % SPREAD_X != 0) continue;
{% else %}
    if (column < 0 || column >= WIDTH) continue;
{% endif %}
    {{ load_column(image, is_spread) | indent }}
    #pragma unroll
    for (int j = 0; j < TAPS_Y; j++) {
        __global const float* tap = filters + ((j * TAPS_X + i) * PACKS + pack) * (PACK_OUT * GROUP_IN);
{% if load_weights %}
        float weights[PACK_OUT * GROUP_IN];
        #pragma unroll
        for (int w = 0; w < PACK_OUT * GROUP_IN; w += 4) {{ load_weights }}(weights + w, tap + w);
{% endif %}
        #pragma unroll
        for (int r = 0; r < BAND; r++) {
{% if is_spread %}
            if ((row_in_band(slot(r, j)) - BEFORE_Y) % SPREAD_Y != 0) continue;
{% endif %}
            {{ each_weight("sums[r][o] += %s[w] * pixels[slot(r, j)][c];" % ("weights" if load_weights else "tap")) | indent(12) }}
        }
    }
}

#pragma unroll
for (int r = 0; r < BAND; r++) {
    const int y = top + r;
    if (y >= OUT_H) continue;
{% if is_last %}
    const float* dot_products = sums[r];
    {{ epilogue | indent }}
{% else %}
    #pragma unroll
    for (int o = 0; o < PACK_OUT; o++) {
        const float dot_product = sums[r][o];
        {{ epilogue | indent(8) }}
    }
{% endif %}
}
