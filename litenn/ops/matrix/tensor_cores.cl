{% import "ops/matrix/tiled.cl" as tiled %}
{% set per_chunk, chunks = tiles.chunk_k, tiles.k // tiles.chunk_k %}
{% set down, blocks_down, blocks_across = tiles.warps_down, tiles.blocks_down, tiles.blocks_across %}
{% set warp_columns = 8 * blocks_across %}
{% macro registers(first, count) %}{ {%- for n in range(first, first + count) %}%{{ n }}{{ "," if not loop.last }}{% endfor -%} }{% endmacro %}
{% macro sums(i, j) %}{% for n in range(4) %}"+f"(sums[{{ i }}][{{ j }}][{{ n }}]){{ ", " if not loop.last }}{% endfor %}{% endmacro %}
{{ tiled.find_tile(a, b, tiles, loaders) }}
// A warp's 32 lanes together hold blocks of 16 × 8 sums. A lane has two neighbours in each of two rows, 8 apart.
const uint lane = id % 32, warp_y = id / 32 % {{ down }}, warp_x = id / {{ 32 * down }};
float sums[{{ blocks_down }}][{{ blocks_across }}][4] = {{ "{{{0.0f}}}" }};

// Tensor cores read *chunks* of 16 bytes: {{ per_chunk }} {{ tiles.precision }} values along K. The chunks of neighbouring rows
// lie side by side. Each operand has two tiles: one is multiplied while the other is filled.
{{ local_array("uint4", "shared", tiles.local_bytes // 16) }}
#define A_PITCH (TILE_ROWS + {{ tiles.padding }})
#define B_PITCH (TILE_COLUMNS + {{ tiles.padding }})
#define a_chunk(stage, k, outer) (shared + ((stage) * {{ chunks }} + (k) / {{ per_chunk }}) * A_PITCH + (outer))
#define b_chunk(stage, k, outer) (shared + {{ 2 * chunks }} * A_PITCH + ((stage) * {{ chunks }} + (k) / {{ per_chunk }}) * B_PITCH + (outer))
{% macro publish(stage) %}
{% for loader in loaders %}
{% set name, outer, k = loader.operand.name, tiled.outer_of(loader, tiles), tiled.k_of(loader) %}
{% set chunk, gathers = "%s_chunk(%s, %s, %s)" % (name, stage, k, outer), not loader.operand.along_k %}
{% set next = "next_%s" % name %}
#pragma unroll
for (uint i = 0; i < {{ loader.reads }}; i += {{ 4 if gathers else 1 }}) {
{% if gathers or loader.width == 4 %}
    const float4 four = {{ "(float4)(%s[i], %s[i + 1], %s[i + 2], %s[i + 3])" % ((next,) * 4) if gathers else next ~ "[i]" }};
{% if tiles.precision == "tf32" %}
    *{{ chunk }} = (uint4)(to_tf32(four.x), to_tf32(four.y), to_tf32(four.z), to_tf32(four.w));
{% else %}
    ((__local uint2*){{ chunk }})[({{ k }}) / 4 % 2] = (uint2)(to_bf16s(four.x, four.y), to_bf16s(four.z, four.w));
{% endif %}
{% elif tiles.precision == "tf32" %}
    ((__local uint*){{ chunk }})[{{ k }} % 4] = to_tf32({{ next }}[i]);
{% else %}
    ((__local ushort*){{ chunk }})[{{ k }} % 8] = to_bf16s({{ next }}[i], 0.0f);
{% endif %}
}
{% endfor %}
{% if tiles.is_async %}
asm volatile("{{ sm_90a }}fence.proxy.async.shared::cta;" ::: "memory");  // lets the tensor cores see those stores
{% endif %}
{%- endmacro %}

{{ tiled.fetch(a, b, loaders, tiles, "first_k", is_ragged) }}
{% if tiles.is_async %}
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage ^= 1) {
    // Round and share what has arrived, and ask for the next step. The step before is still being multiplied.
    {{ publish("stage") | trim | indent }}
    if (step_k + STEP < last_k) {
        {{ tiled.fetch(a, b, loaders, tiles, "step_k + STEP", is_ragged) | trim | indent(8) }}
    }
    asm volatile("{{ sm_90a }}wgmma.wait_group.sync.aligned 0;" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);

    // Four warps start a product of 64 rows, straight from local memory, and do not wait for it.
    asm volatile("{{ sm_90a }}wgmma.fence.sync.aligned;" ::: "memory");
    #pragma unroll
    for (uint k = 0; k < STEP; k += {{ 2 * per_chunk }}) {
        const ulong b_place = tile_descriptor(b_chunk(stage, k, warp_x * {{ warp_columns }}), B_PITCH);
{% for i in range(blocks_down) %}
        asm volatile("{{ sm_90a }}wgmma.mma_async.sync.aligned.m64n{{ warp_columns }}k{{ 2 * per_chunk }}.f32.{{ tiles.precision }}.{{ tiles.precision }} "
            "{{ registers(0, 4 * blocks_across) }}, "
            "%{{ 4 * blocks_across }}, %{{ 4 * blocks_across + 1 }}, 1, 1, 1{{ ", 0, 0" if tiles.precision == "bf16" }};"
{% for j in range(blocks_across) %}
            {{ ": " if loop.first }}{{ sums(i, j) }}{{ "," if not loop.last }}
{% endfor %}
            : "l"(tile_descriptor(a_chunk(stage, k, {{ "warp_y / 4 * 64" | plus(i * down * 16) }}), A_PITCH)), "l"(b_place));
{% endfor %}
    }
    asm volatile("{{ sm_90a }}wgmma.commit_group.sync.aligned;" ::: "memory");
}
asm volatile("{{ sm_90a }}wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
for (uint n = 0; n < {{ 4 * blocks_down * blocks_across }}; n++) asm volatile("" : "+f"(((float*)sums)[n]));  // no sum is read before that wait
{% else %}
for (uint step_k = first_k, stage = 0; step_k < last_k; step_k += STEP, stage ^= 1) {
    // Round and share what has arrived.
    {{ publish("stage") | trim | indent }}
    barrier(CLK_LOCAL_MEM_FENCE);

    // Ask for the next step, and multiply this one while that is on its way.
    if (step_k + STEP < last_k) {
        {{ tiled.fetch(a, b, loaders, tiles, "step_k + STEP", is_ragged) | trim | indent(8) }}
    }
    #pragma unroll
    for (uint k = 0; k < STEP; k += {{ 2 * per_chunk }}) {
        uint4 a_blocks[{{ blocks_down }}];
        #pragma unroll
        for (uint i = 0; i < {{ blocks_down }}; i++)
            a_blocks[i] = load_blocks(a_chunk(stage, k + lane / 16 * {{ per_chunk }}, (i * {{ down }} + warp_y) * 16 + lane % 16));
        #pragma unroll
        for (uint j = 0; j < {{ blocks_across }}; j += 2) {
            const uint column = warp_x * {{ warp_columns }} + (j + lane / 16) * 8 + lane % 8;
            const uint4 b_blocks = load_blocks(b_chunk(stage, k + lane / 8 % 2 * {{ per_chunk }}, column));
            #pragma unroll
            for (uint i = 0; i < {{ blocks_down }}; i++) {
                multiply_{{ tiles.precision }}(sums[i][j], a_blocks[i], b_blocks.lo);
                multiply_{{ tiles.precision }}(sums[i][j + 1], a_blocks[i], b_blocks.hi);
            }
        }
    }
}
{% endif %}
barrier(CLK_LOCAL_MEM_FENCE);

// The sums leave through local memory, eight rows of each warp at a time, so that neighbours store neighbours.
#pragma unroll
for (uint slab = 0; slab < {{ 2 * blocks_down }}; slab++) {
    __local float2* pairs = (__local float2*)shared + (warp_y * 8 + lane / 4) * (TILE_COLUMNS + 8) / 2;
    #pragma unroll
    for (uint j = 0; j < {{ blocks_across }}; j++)
        pairs[(warp_x * {{ blocks_across }} + j) * 4 + lane % 4] = (float2)(sums[slab / 2][j][slab % 2 * 2], sums[slab / 2][j][slab % 2 * 2 + 1]);
{% filter indent(4, first=True) %}
{% call tiled.store_slab(tiles, loaders, 8 * down, epilogue) %}
const int row = first_row + (slab / 2 * {{ down }} + y / 8) * 16 + slab % 2 * 8 + y % 8;
const float dot_product = ((__local float*)shared)[y * (TILE_COLUMNS + 8) + x];
{% endcall %}
{% endfilter %}

}
