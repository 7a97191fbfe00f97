import numpy as np
from checks import case, normal

import litenn as nn

m = nn.macros


def mirror(x):
    source = f"""
        {m.define_axes_accessor("I", x.shape, "HW")}
        {m.define_axes_accessor("O", x.shape, "HW")}
        __kernel void mirror(__global float* O, __global const float* I) {{
            size_t gid = get_global_id(0);
            {m.axes_idxs_from_var("o", "HW", "gid")}
            O[gid] = I[I_idx(oh, IW - 1 - ow)];
        }}"""
    return nn.CLKernel(source, outputs=[x.shape])(x)


mirror_op = nn.custom_gradient(mirror, lambda grad, out, x: [mirror_op(grad)])
# These two differentiate only once by themselves.
cube = nn.custom_gradient(nn.elementwise("O = I*I*I;"), lambda grad, out, x: [3 * x * x * grad])
hypot = nn.custom_gradient(
    nn.dualwise("O = hypot(A, B);"), lambda grad, out, a, b: [grad * a / out, grad * b / out]
)

CASES = [
    case(
        "CLKernel,custom_gradient,elementwise,dualwise",
        lambda x: (mirror_op(x), mirror_op(x.T), hypot(cube(x), x + 1)),
        lambda x: (x[:, ::-1], x.T[:, ::-1], np.hypot(x**3, x + 1)),
        normal(3, 5),
    )
]
