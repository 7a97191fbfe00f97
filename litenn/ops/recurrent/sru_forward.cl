{# One step of the forward pass, and what follows the last. #}
{% import "ops/recurrent/sru_gates.cl" as gates with context %}
{% set step %}
{{ gates.compute("c") }}
const bool is_inside = t < {{ length }};
{% if "before" in results %}
before_at(t, b, d) = c;
{% endif %}
h_at(t, b, d) = is_inside ? reset * activated + (1.0f - reset) * skipped : 0.0f;
c = is_inside ? next_c : c;
{%- endset %}
{% set end = "last_at(b, d) = c;" %}
{% include walk %}
