{% import "ops/attention/tensor_cores/tiles.cl" as tiles with context %}
{% set own, passing = {"k": "HEAD_SIZE", "v": "VALUE_SIZE"}, {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"} %}
{% set statistics = ["peaks", "log_totals", "means"] %}
{{ tiles.start(own, passing, "KEYS") }}
{% for name in statistics %}
{{ local_array("float", name ~ "_tiles", shape.stages, shape.passing, alignment=16) }}
{% endfor %}
const int start = first_query_to_see(first_own), end = QUERIES;
{{ tiles.fetch_first(own, "KEYS", passing, statistics, "QUERIES", "start") }}

float dk_sums[HEAD_SIZE / 2] = {0.0f}, dv_sums[VALUE_SIZE / 2] = {0.0f};
for (int first_passing = start, stage = 0; first_passing < end; first_passing += PASSING_ROWS, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(passing, statistics, "QUERIES") %}
{{ tiles.start_dot_products("weights", "k", "q", "HEAD_SIZE") }}
{{ tiles.start_dot_products("slopes", "v", "dout", "VALUE_SIZE") }}
{% endcall %}
{% endfilter %}


    // Compute the weights again, rather than keep them.
    {{ tiles.wait_for("weights", 1) | indent }}
    {{ tiles.hide(
        "weights", "passing_row(j)", "own_row(i)",
        "first_passing < first_query_to_see(first_own + id / 32 * 16 + 15) || first_passing + PASSING_ROWS > QUERIES",
        "query >= first_query_to_see(key) && query < QUERIES") | indent }}
    EACH(j, PASSING) {
        const float peak = peaks_tiles[stage][passing_place(j)], log_total = log_totals_tiles[stage][passing_place(j)];
        EACH(i, OWN) weights[at(i, j)] = quick_exp2((weights[at(i, j)] - peak) * TO_POWER - log_total);
    }

    // The gradient of a weight becomes that of its score.
    {{ tiles.wait_for("slopes") | indent }}
    EACH(j, PASSING) EACH(i, OWN) {
        const float mean = means_tiles[stage][passing_place(j)];
{% if drops %}
        slopes[at(i, j)] = weights[at(i, j)] * (after_dropout(slopes[at(i, j)], passing_row(j), own_row(i)) - mean);
        weights[at(i, j)] = after_dropout(weights[at(i, j)], passing_row(j), own_row(i));
{% else %}
        slopes[at(i, j)] = weights[at(i, j)] * (slopes[at(i, j)] - mean);
{% endif %}
    }
    {{ tiles.add_weighted([("dv_sums", "weights", "dout", "VALUE_SIZE"), ("dk_sums", "slopes", "q", "HEAD_SIZE")]) | indent }}
}

{{ tiles.store([("dk", "dk_sums", "SCALE", "HEAD_SIZE", "k"), ("dv", "dv_sums", 1, "VALUE_SIZE", "v")], "KEYS") }}
