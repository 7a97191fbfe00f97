"""Compiling gives plain data, apart from any kernel's build."""

import pickle

from checks import assert_close, normal

import litenn as nn
from litenn import graph
from litenn.backend.programs import Programs
from litenn.compiler.build import compile_program
from litenn.compiler.plan import launches_of
from litenn.core.tensor import node_of, wrap
from litenn.core.trace import Trace
from litenn.runtime.binding import Executable


def test_a_plan_is_made_without_the_driver_and_runs_after_a_pickle(device, monkeypatch):
    x, w, trace = nn.tensor(normal(5, 7)), nn.tensor(normal(7, 3)), Trace()
    with trace.inside():
        program = trace.program([node_of(nn.softmax(x @ w))])
    with monkeypatch.context() as patch:
        patch.setattr(Programs, "kernels", None)
        plan = compile_program(program, device.traits._replace(shuffle=""))
    assert [each.description.writes for run in plan.runs for each in launches_of(run)][-1] == ((5, 3),)
    (result,) = Executable(pickle.loads(pickle.dumps(plan)), device).run(
        [node_of(x).buffer, node_of(w).buffer], []
    )
    assert_close(wrap(graph.stored(result, (5, 3), graph.FLOAT32, device)), nn.softmax(x @ w))
