{% from "ops/conv/direct_parts.cl" import each_weight, load_column with context %}
{% set layers = " * OUT_D" if is_volume else "" %}
{% if is_last %}
const int pack = (uint)item % PACKS, x = (uint)item / PACKS % OUT_W;
const int top = (uint)item / (PACKS * OUT_W) % BANDS * BAND, n = (uint)item / (PACKS * OUT_W * BANDS{{ layers }});
{% if is_volume %}
const int z = (uint)item / (PACKS * OUT_W * BANDS) % OUT_D;
{% endif %}
{% else %}
const int x = (uint)item % OUT_W, top = (uint)item / OUT_W % BANDS * BAND;
{% if is_volume %}
const int z = (uint)item / (OUT_W * BANDS) % OUT_D;
{% endif %}
const int pack = (uint)item / (OUT_W * BANDS{{ layers }}) % PACKS, n = (uint)item / (OUT_W * BANDS{{ layers }} * PACKS);
{% endif %}

float sums[BAND][PACK_OUT] = { {0.0f} };
#pragma unroll {{ columns_unrolled }}
for (int i = 0; i < {{ tap_columns }}; i++) {
    {{ load_column(image, is_spread) | indent }}
    #pragma unroll
    for (int j = 0; j < TAPS_Y; j++) {
        float weights[WEIGHTS];
        #pragma unroll
        for (int w = 0; w < WEIGHTS; w += RUN) {
            const int place = ((j * {{ tap_columns }} + i) * WEIGHTS + w) * PACKS + pack * RUN;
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
