{% import "ops/attention/matrix_units/tiles.cl" as tiles with context %}
{% set queries, keys = {"q": "HEAD_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(queries, keys, "QUERIES") }}
const int start = first_key_seen_by(first_query);
{{ tiles.fetch_first(queries, "QUERIES", keys, [], "KEYS", "start") }}

// For each query: the highest score so far, and the sums of e^(score - row_max) and of the values that those weigh.
float row_max[QUERIES_EACH], total[QUERIES_EACH] = {0.0f}, mixed[QUERIES_EACH * FEATURES(VALUE_SIZE)] = {0.0f};
EACH(i, QUERIES_EACH) row_max[i] = -FLT_MAX;
const int end = max(end_of_keys_seen_by(first_query + QUERY_TILE - 1), start + 1);  // a loop that surely runs is quicker to enter
for (int first_key = start, stage = 0; first_key < end; first_key += KEY_TILE, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(keys, [], "KEYS") %}
{{ tiles.start_dot_products("weights", "q", "k", "HEAD_SIZE") }}
{% endcall %}
{% endfilter %}

    {{ tiles.wait_for("weights") | indent }}
    {{ tiles.hide_keys("weights") | indent }}

    float new_max[QUERIES_EACH];
    EACH(i, QUERIES_EACH) new_max[i] = row_max[i];
    EACH(i, QUERIES_EACH) EACH(j, KEYS_EACH) new_max[i] = fmax(new_max[i], weights[at(i, j)]);  // a NaN lives on in its weight
    {{ tiles.across_lanes("new_max", "fmax(new_max[i], other)") | trim | indent }}
    EACH(i, QUERIES_EACH) {
        // A higher maximum shrinks all that was summed under the old one.
        const float shrink = quick_exp2((row_max[i] - new_max[i]) * TO_POWER);
        row_max[i] = new_max[i];
        total[i] *= shrink;
        EACH(f, FEATURES(VALUE_SIZE)) mixed[at(i, f)] *= shrink;
        EACH(j, KEYS_EACH) {
            const float weight = quick_exp2((weights[at(i, j)] - row_max[i]) * TO_POWER);
            total[i] += weight;
            weights[at(i, j)] = {{ "after_dropout(weight, query_of(i), key_of(j))" if drops else "weight" }};
        }
    }
    {{ tiles.add_weighted([("mixed", "weights", "v", "VALUE_SIZE")]) | indent }}
}
{{ tiles.across_lanes("total", "total[i] + other") }}

float inverse_total[QUERIES_EACH];
EACH(i, QUERIES_EACH) {
    total[i] = total[i] == 0.0f ? 1.0f : total[i];  // a query that sees nothing gives zeros
    inverse_total[i] = native_recip(total[i]);
    if (sharer == 0 && query_of(i) < QUERIES) maxima_at(query_of(i)) = row_max[i], log_totals_at(query_of(i)) = native_log2(total[i]);
}

{{ tiles.store([("out", "mixed", "inverse_total[i]", "VALUE_SIZE", "q")], "QUERIES") }}
