{% import "ops/attention/tensor_cores/tiles.cl" as tiles with context %}
{% set own, passing = {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(own, passing, "QUERIES") }}
{{ tiles.fetch_first(own, "QUERIES", passing, [], "KEYS", 0) }}
barrier(CLK_GLOBAL_MEM_FENCE);  // or the compiler would wait for the loads below before it starts those copies

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
float peak[OWN], log_total[OWN], mean[OWN] = {0.0f};
EACH(i, OWN) {
    const int query = min(own_row(i), QUERIES - 1);
    peak[i] = peaks_at(query), log_total[i] = log_totals_at(query);
    EACH(part, (VALUE_SIZE + 31) / 32) if (32 * part + 8 * lane < VALUE_SIZE) {
        const uint4 a = *(__global const uint4*)&dout_at(query, 32 * part + 8 * lane);
        const uint4 b = *(__global const uint4*)&out_at(query, 32 * part + 8 * lane);
        const float2 sums = unpack(a.x) * unpack(b.x) + unpack(a.y) * unpack(b.y) + unpack(a.z) * unpack(b.z) + unpack(a.w) * unpack(b.w);
        mean[i] += sums.x + sums.y;
    }
}
{{ tiles.across_lanes("mean", "mean[i] + other") }}
EACH(i, OWN) if (lane == 0 && own_row(i) < QUERIES) means_at(own_row(i)) = mean[i];

float dq_sums[HEAD_SIZE / 2] = {0.0f};
const int end = max(keys_seen_by(first_own + OWN_ROWS - 1), 1);  // a loop that surely runs is quicker to enter
for (int first_passing = 0, stage = 0; first_passing < end; first_passing += PASSING_ROWS, stage = (stage + 1) % STAGES) {
{% filter indent(4, first=True) %}
{% call tiles.step(passing, [], "KEYS") %}
{{ tiles.start_dot_products("weights", "q", "k", "HEAD_SIZE") }}
{{ tiles.start_dot_products("slopes", "dout", "v", "VALUE_SIZE") }}
{% endcall %}
{% endfilter %}


    // Compute the weights again, rather than keep them.
    {{ tiles.wait_for("weights", 1) | indent }}
    {{ tiles.hide_keys("weights") | indent }}
    EACH(i, OWN) EACH(j, PASSING) weights[at(i, j)] = quick_exp2((weights[at(i, j)] - peak[i]) * TO_POWER - log_total[i]);

    // The gradient of a weight becomes that of its score.
    {{ tiles.wait_for("slopes") | indent }}
    EACH(i, OWN) EACH(j, PASSING)
        slopes[at(i, j)] = weights[at(i, j)] * ({{ "after_dropout(slopes[at(i, j)], own_row(i), passing_row(j))" if drops else "slopes[at(i, j)]" }} - mean[i]);
    {{ tiles.add_weighted([("dq_sums", "slopes", "k", "HEAD_SIZE")]) | indent }}
}

{{ tiles.store([("dq", "dq_sums", "SCALE", "HEAD_SIZE", "q")], "QUERIES") }}
