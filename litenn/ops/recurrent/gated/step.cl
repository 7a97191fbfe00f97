{# Puts a cell's formulas between their loads and stores, for unit `u` of row `b` in direction `d`.

   The `walk` runs `begin` once. At each step it gives the `loads` their names, and runs `step`. It defines
   product(g), and send(t, g, value), which adds to the message that belongs to time t.
   The states wait for the next step in the arrays that will return them. #}
{% set loads = {"length": load("lengths")} if "lengths" in arrays else {} %}
{% macro value_or_zero(name) %}{{ load(name).value if name in arrays else "0.0f" }}{% endmacro %}
{% macro inside(value, otherwise) %}{{ "t < length ? %s : %s" % (value, otherwise) if "lengths" in arrays else value }}{% endmacro %}
{% if is_forward %}
{%   for gate in gates %}
{%     set _ = loads.update({gate ~ "_input": load("from_input", loop.index0), gate ~ "_bias": load("bias", loop.index0)}) %}
{%   endfor %}
{%   for state in states if state in saved or "lengths" in arrays %}
{%     set _ = loads.update({state: load("last_" ~ state)}) %}
{%   endfor %}
{%   set begin %}
{%     for state in states %}
last_{{ state }}_at(d, b, u) = {{ value_or_zero("first_" ~ state) }};
{%     endfor %}
send(time_of(0), 0, last_h_at(d, b, u));
{%-  endset %}
{%   set step %}
{%     for gate in gates %}
const float {{ gate }}_product = product({{ loop.index0 }}) + {{ gate }}_bias;
{%     endfor %}
{{ forward }}
if (step + 1 < STEPS) send(time_of(step + 1), 0, {{ inside("next_h", "h") }});
{%     for state in states %}
last_{{ state }}_at(d, b, u) = {{ inside("next_" ~ state, state) }};
{%     endfor %}
{%     for name in saved if "saved" in arrays %}
saved_at(t, b, d, {{ loop.index0 }}, u) = {{ name }};
{%     endfor %}
output_at(t, b, d, u) = {{ inside("next_h", "0.0f") }};
{%-  endset %}
{% else %}
{%   for name in saved %}
{%     set _ = loads.update({name: load("saved", loop.index0)}) %}
{%   endfor %}
{%   for state in states %}
{%     set _ = loads.update({"d" ~ state: load(state ~ "_grad")}) %}
{%   endfor %}
{%   set _ = loads.update({"doutput": load("output_grad")} if "output_grad" in arrays else {}) %}
{%   set begin %}
{%     for state in states %}
{{ state }}_grad_at(d, b, u) = {{ value_or_zero("last_%s_grad" % state) }};
{%     endfor %}
{%   endset %}
{%   set step %}
const float dnext_h = dh + product(0){{ " + doutput" if "doutput" in loads }};
{{ backward }}
{%     for grad in product_grads %}
send(t, {{ loop.index0 }}, {{ inside(grad, "0.0f") }});
{%     endfor %}
{%     for gate in gates if "input_grad" in arrays %}
input_grad_at(t, b, d, {{ loop.index0 }}, u) = encoded({{ inside("d" ~ gate, "0.0f") }});
{%     endfor %}
{%     for state, grad in state_grads.items() %}
{{ state }}_grad_at(d, b, u) = {{ inside(grad, "dh + product(0)" if state == "h" else "d" ~ state) }};
{%     endfor %}
{%   endset %}
{% endif %}
{% set begin, step = begin | trim, step | trim %}
{% include walk %}
