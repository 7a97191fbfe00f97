{% import "ops/attention/tensor_cores/tiles.cl" as tiles with context %}
{% set own, passing = {"q": "HEAD_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(own, passing, "QUERIES") }}
{{ tiles.fetch_first(own, "QUERIES", passing, [], "KEYS", 0) }}

// For each query: the highest score so far, and the sums of e^(score - peak) and of the values that those weigh.
float peak[OWN] = {-FLT_MAX, -FLT_MAX}, total[OWN] = {0.0f}, mixed[VALUE_SIZE / 2] = {0.0f};
const int end = max(keys_seen_by(first_own + OWN_ROWS - 1), 1);  // a loop that surely runs is quicker to enter
for (int first_passing = 0, stage = 0; first_passing < end; first_passing += PASSING_ROWS, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(passing, [], "KEYS") %}
{{ tiles.start_dot_products("weights", "q", "k", "HEAD_SIZE") }}
{% endcall %}
{% endfilter %}

    {{ tiles.wait_for("weights") | indent }}
    {{ tiles.hide_keys("weights") | indent }}

    float new_peak[OWN] = {peak[0], peak[1]};
    EACH(i, OWN) EACH(j, PASSING) new_peak[i] = fmax(new_peak[i], weights[at(i, j)]);  // a NaN lives on in its weight
    {{ tiles.across_lanes("new_peak", "fmax(new_peak[i], other)") | indent }}
    EACH(i, OWN) {
        // A higher peak shrinks all that was summed under the old one.
        const float shrink = quick_exp2((peak[i] - new_peak[i]) * TO_POWER);
        peak[i] = new_peak[i];
        total[i] *= shrink;
        EACH(f, VALUE_SIZE / 4) mixed[at(i, f)] *= shrink;
        EACH(j, PASSING) {
            const float weight = quick_exp2((weights[at(i, j)] - peak[i]) * TO_POWER);
            total[i] += weight;
            weights[at(i, j)] = {{ "after_dropout(weight, own_row(i), passing_row(j))" if drops else "weight" }};
        }
    }
    {{ tiles.add_weighted([("mixed", "weights", "v", "VALUE_SIZE")]) | indent }}
}
{{ tiles.across_lanes("total", "total[i] + other") }}

float inverse_total[OWN];
EACH(i, OWN) {
    total[i] = total[i] == 0.0f ? 1.0f : total[i];  // a query that sees nothing gives zeros
    inverse_total[i] = native_recip(total[i]);
    if (lane == 0 && own_row(i) < QUERIES) peaks_at(own_row(i)) = peak[i], log_totals_at(own_row(i)) = native_log2(total[i]);
}

{{ tiles.store([("out", "mixed", "inverse_total[i]", "VALUE_SIZE", "q")], "QUERIES") }}
