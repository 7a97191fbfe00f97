{% import style as tiles with context %}
{% set own, passing = {"k": "DEPTH", "v": "VALUE_DEPTH"}, {"q": "DEPTH", "dout": "VALUE_DEPTH"} %}
{{ tiles.start(own, passing) }}
{{ tiles.load_own(own, "KEYS") }}

float dk_sums[FEATURES(DEPTH)][OWN] ALIGNED = {{ "{{0.0f}}" }}, dv_sums[FEATURES(VALUE_DEPTH)][OWN] ALIGNED = {{ "{{0.0f}}" }};
for (int first_passing = first_query_to_see(first_own); first_passing < QUERIES; first_passing += PASSING_LINES) {
    {{ tiles.load_passing(passing, "QUERIES") | indent }}
    {{ tiles.dot_products("weights", "k", "q", "DEPTH") | indent }}
    {{ tiles.dot_products("slopes", "v", "dout", "VALUE_DEPTH") | indent }}

    // Products become weights, and the gradient of a weight becomes that of its score.
    EACH(j, PASSING) {
        const int query = min(passing_line(j), QUERIES - 1);
        const float peak = peaks_at(query), share = shares_at(query), mean = means_at(query);
        EACH(i, OWN) {
            weights[j][i] = {{ exp }}(score(weights[j][i], passing_line(j), own_line(i)) - peak) * share;
            slopes[j][i] = weights[j][i] * (slopes[j][i] - mean);
        }
    }
    {{ tiles.add_weighted("dv_sums", "weights", "dout", "VALUE_DEPTH") | indent }}
    {{ tiles.add_weighted("dk_sums", "slopes", "q", "DEPTH") | indent }}
}

EACH(i, OWN) if (own_line(i) < KEYS) {
    EACH(f, FEATURES(DEPTH)) if (feature(f) < DEPTH) dk_at(own_line(i), feature(f)) = dk_sums[f][i] * SCALE;
    EACH(f, FEATURES(VALUE_DEPTH)) if (feature(f) < VALUE_DEPTH) dv_at(own_line(i), feature(f)) = dv_sums[f][i];
}
