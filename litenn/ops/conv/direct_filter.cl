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
        float weights[WEIGHTS];
        #pragma unroll
        for (int w = 0; w < WEIGHTS; w += RUN) {
            const int place = ((j * TAPS_X + i) * WEIGHTS + w) * PACKS + pack * RUN;
            {{ load_run ~ "(weights + w, filters + place)" if load_run else "weights[w] = filters[place]" }};
        }
        #pragma unroll
        for (int r = 0; r < BAND; r++) {
{% if is_spread %}
            if ((row_in_band(slot(r, j)) - BEFORE_Y) % SPREAD_Y != 0) continue;
{% endif %}
            {{ each_weight("sums[r][o] += weights[w] * pixels[slot(r, j)][c];") | indent(12) }}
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
