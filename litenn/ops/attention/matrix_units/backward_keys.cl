{% import "ops/attention/matrix_units/tiles.cl" as tiles with context %}
{% from "ops/attention/sharing.cl" import each_query_head with context %}
{% set keys, queries = {"k": "HEAD_SIZE", "v": "VALUE_SIZE"}, {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"} %}
{% set statistics = ["maxima", "log_totals", "means"] %}
{{ tiles.start(keys, queries, "KEYS") }}
{% for name in statistics %}
{{ local_array("float", name ~ "_tiles", shape.stages, shape.passing, alignment=16) }}
{% endfor %}
{# The loop always runs, and so waits for these copies: `attention` cuts off the keys that no query sees. #}
const int start = first_query_to_see(first_key), end = end_of_queries_to_see(first_key + KEY_TILE - 1);
{{ tiles.fetch_first(keys, "KEYS", queries, statistics, "QUERIES", "start") }}

float dk_sums[KEYS_EACH * FEATURES(HEAD_SIZE)] = {0.0f}, dv_sums[KEYS_EACH * FEATURES(VALUE_SIZE)] = {0.0f};
{% call each_query_head() %}
{{ tiles.fetch_first_of_head(queries, statistics, "QUERIES", "start") -}}
for (int first_query = start, stage = 0; first_query < end; first_query += QUERY_TILE, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(queries, statistics, "QUERIES") %}
{{ tiles.start_dot_products("weights", "k", "q", "HEAD_SIZE") }}
{% if tiles.starts_early %}
{{ tiles.start_dot_products("slopes", "v", "dout", "VALUE_SIZE") }}
{% endif %}
{% endcall %}
{% endfilter %}


    // Compute the weights again, rather than keep them.
    {{ tiles.wait_for("weights", 1) | indent }}
    {{ tiles.hide(
        "weights", "query_of(j)", "key_of(i)",
        "first_query < first_query_to_see(first_key + crew_row + %d) || first_query + QUERY_TILE > end_of_queries_to_see(first_key + crew_row)" % (instruction.rows - 1),
        "query >= first_query_to_see(key) && query < end_of_queries_to_see(key)") | indent }}
    EACH(j, QUERIES_EACH) {
        const float row_max = maxima_tiles[stage][query_in_tile(j)], log_total = log_totals_tiles[stage][query_in_tile(j)];
        EACH(i, KEYS_EACH) weights[at(i, j)] = quick_exp2((weights[at(i, j)] - row_max) * TO_POWER - log_total);
    }

    // The gradient of a weight becomes that of its score.
{% if not tiles.starts_early %}
    {{ tiles.start_dot_products("slopes", "v", "dout", "VALUE_SIZE") | indent }}
{% endif %}
    {{ tiles.wait_for("slopes") | indent }}
    EACH(j, QUERIES_EACH) EACH(i, KEYS_EACH) {
        const float mean = means_tiles[stage][query_in_tile(j)];
{% if drops %}
        slopes[at(i, j)] = weights[at(i, j)] * (after_dropout(slopes[at(i, j)], query_of(j), key_of(i)) - mean);
        weights[at(i, j)] = after_dropout(weights[at(i, j)], query_of(j), key_of(i));
{% else %}
        slopes[at(i, j)] = weights[at(i, j)] * (slopes[at(i, j)] - mean);
{% endif %}
    }
    {{ tiles.add_weighted([("dv_sums", "weights", "dout", "VALUE_SIZE"), ("dk_sums", "slopes", "q", "HEAD_SIZE")]) | indent }}
}
{% endcall %}

{{ tiles.store([("dk", "dk_sums", "SCALE", "HEAD_SIZE", "k"), ("dv", "dv_sums", 1, "VALUE_SIZE", "v")], "KEYS") }}
