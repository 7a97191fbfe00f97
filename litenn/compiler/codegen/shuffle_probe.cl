// OpenCL does not promise that a sub-group is a run of neighbouring local ids.
__kernel void probe(__global int* is_wrong) {
    const uint id = get_local_id(0), size = min((uint){{ sub_group_size }}, (uint)get_local_size(0));
    int mistakes = size & (size - 1);
    for (uint flip = 1; flip < size; flip *= 2) mistakes += {{ shuffle }}_shuffle(id, flip) != (id ^ flip);
    is_wrong[id] = mistakes;
}
