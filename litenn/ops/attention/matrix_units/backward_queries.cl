{% import "ops/attention/matrix_units/tiles.cl" as tiles with context %}
{% set queries, keys = {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(queries, keys, "QUERIES") }}
const int start = first_key_seen_by(first_query);
{{ tiles.fetch_first(queries, "QUERIES", keys, [], "KEYS", "start") }}
barrier(CLK_GLOBAL_MEM_FENCE);  // or the compiler would wait for the loads below before it starts those copies

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
float row_max[QUERIES_EACH], log_total[QUERIES_EACH], mean[QUERIES_EACH] = {0.0f};
EACH(i, QUERIES_EACH) {
    const int query = min(query_of(i), QUERIES - 1);
    row_max[i] = maxima_at(query), log_total[i] = log_totals_at(query);
    EACH(part, (VALUE_SIZE / 8 + SHARERS - 1) / SHARERS) if (SHARERS * part + sharer < VALUE_SIZE / 8) {
        const uint4 a = *(__global const uint4*)&dout_at(query, 8 * (SHARERS * part + sharer));
        const uint4 b = *(__global const uint4*)&out_at(query, 8 * (SHARERS * part + sharer));
        const float2 sums = unpack(a.x) * unpack(b.x) + unpack(a.y) * unpack(b.y) + unpack(a.z) * unpack(b.z) + unpack(a.w) * unpack(b.w);
        mean[i] += sums.x + sums.y;
    }
}
{{ tiles.across_lanes("mean", "mean[i] + other") -}}
EACH(i, QUERIES_EACH) if (sharer == 0 && query_of(i) < QUERIES) means_at(query_of(i)) = mean[i];

float dq_sums[QUERIES_EACH * FEATURES(HEAD_SIZE)] = {0.0f};
const int end = max(end_of_keys_seen_by(first_query + QUERY_TILE - 1), start + 1);  // a loop that surely runs is quicker to enter
for (int first_key = start, stage = 0; first_key < end; first_key += KEY_TILE, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(keys, [], "KEYS") %}
{{ tiles.start_dot_products("weights", "q", "k", "HEAD_SIZE") }}
{% if tiles.starts_early %}
{{ tiles.start_dot_products("slopes", "dout", "v", "VALUE_SIZE") }}
{% endif %}
{% endcall %}
{% endfilter %}


    // Compute the weights again, rather than keep them.
    {{ tiles.wait_for("weights", 1) | indent }}
    {{ tiles.hide_keys("weights") | indent }}
    EACH(i, QUERIES_EACH) EACH(j, KEYS_EACH) weights[at(i, j)] = quick_exp2((weights[at(i, j)] - row_max[i]) * TO_POWER - log_total[i]);

    // The gradient of a weight becomes that of its score.
{% if not tiles.starts_early %}
    {{ tiles.start_dot_products("slopes", "dout", "v", "VALUE_SIZE") | indent }}
{% endif %}
    {{ tiles.wait_for("slopes") | indent }}
    EACH(i, QUERIES_EACH) EACH(j, KEYS_EACH)
        slopes[at(i, j)] = weights[at(i, j)] * ({{ "after_dropout(slopes[at(i, j)], query_of(i), key_of(j))" if drops else "slopes[at(i, j)]" }} - mean[i]);
    {{ tiles.add_weighted([("dq_sums", "slopes", "k", "HEAD_SIZE")]) | indent }}
}

{{ tiles.store([("dq", "dq_sums", "SCALE", "HEAD_SIZE", "q")], "QUERIES") }}
