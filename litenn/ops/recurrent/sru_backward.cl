{# One step of the backward pass, and what follows the last. `dc` is the gradient of the state after the step. #}
{% import "ops/recurrent/sru_gates.cl" as gates with context %}
{% set step %}
// The gates are quicker to compute again than to store and load.
{{ gates.compute("c") }}
const float dnext = dc + dout * reset{{ " * kept" if "kept" in fixed }}{{ slope }};
const bool is_inside = t < {{ length }};
const float dforget = is_inside ? dnext * (c - candidate) * forget * (1.0f - forget) : 0.0f;
const float dreset = is_inside ? dout * (activated - skipped) * reset * (1.0f - reset) : 0.0f;
du_at(t, b, d, 0) = is_inside ? dnext * (1.0f - forget) : 0.0f;
du_at(t, b, d, 1) = dforget;
du_at(t, b, d, 2) = dreset;
{{ "dskip_at(t, b, d)" if "dskip" in results else "du_at(t, b, d, 3)" }} = is_inside ? dout * (1.0f - reset) : 0.0f;
dforget_bias += dforget;
dreset_bias += dreset;
dc = is_inside ? dnext * forget : dc;
{%- endset %}
{% set end %}
dc0_at(b, d) = dc;
dbias_at(b, 0, d) = dforget_bias;  // each row's part; a later kernel adds them in a fixed order
dbias_at(b, 1, d) = dreset_bias;
{%- endset %}
{% include walk %}
