{# What both passes compute from a step's inputs and the state `c` before it. #}
{% macro compute(c) %}
const float forget = 1.0f / (1.0f + {{ exp }}(-(forget_input + forget_bias)));
const float reset = 1.0f / (1.0f + {{ exp }}(-(reset_input + reset_bias)));
const float next_c = forget * {{ c }} + (1.0f - forget) * candidate;
const float squashed = {{ activation }};
const float activated = squashed{{ " * kept" if "kept" in fixed }};
{%- endmacro %}
