// The `bits` of the work-item whose local id differs from this one's in `flip`. The whole sub-group must ask.
uint khr_shuffle(uint bits, uint flip) {
    return sub_group_shuffle_xor(bits, flip);
}

// The `bits` of the work-item whose local id differs from this one's in `flip`. The whole warp must ask.
uint ptx_shuffle(uint bits, uint flip) {
    uint other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(other) : "r"(bits), "r"(flip));
    return other;
}

// The `bits` of the work-item whose local id differs from this one's in `flip`. The whole wave must ask.
uint amdgcn_shuffle(uint bits, uint flip) {
    return __builtin_amdgcn_ds_bpermute(4 * ((get_local_id(0) ^ flip) % 64), bits);
}
