"""One training step of a benchmark net (zero, forward, loss, backward, update), on both sides."""

import copy
from collections.abc import Callable

import torch
from known_nets import KNOWN_NETS
from nets import LOSSES, NETS, OPTIMIZERS, Net, Size

import litenn as nn
from litenn.optim.optimizer import Optimizer

GRAPH_WARM_UP = 3  # steps that are taken before a CUDA graph is captured


def make_net(name: str, size: Size) -> Net:
    """The net, with PyTorch's starting weights on both sides."""
    torch.manual_seed(0)
    net = (NETS | KNOWN_NETS)[name](size)
    for ours, theirs in zip(net.ours.trainables(), net.theirs.parameters(), strict=True):
        ours.assign(theirs.detach().numpy().reshape(ours.shape))
    return net


def our_step(
    net: Net, prepare: Callable[[Optimizer], object] | None = None, jit: bool = True
) -> Callable[..., nn.Tensor]:
    """It takes a batch, by default the net's. `prepare` gets the optimizer before the first step."""
    model, (loss_of, _) = copy.deepcopy(net.ours), LOSSES[net.loss]
    make_optimizer, options, _, _ = OPTIMIZERS[net.optimizer]
    optimizer = make_optimizer(model.trainables(), **options)
    if prepare is not None:
        prepare(optimizer)

    def step(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    run, x, y = nn.jit(step) if jit else step, nn.tensor(net.x), nn.tensor(net.y)
    return lambda x=x, y=y: run(x, y)


def their_step(net: Net, device: str, mode: str = "eager") -> Callable[[], torch.Tensor]:
    """`mode` is "eager" (float32), "graph" (a CUDA graph, TF32 convolutions), "compiled" (all TF32) or
    "best", which adds bfloat16 autocast and channels last.
    """
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = mode != "eager"
    torch.backends.cuda.matmul.allow_tf32 = mode in ("compiled", "best")
    model, (_, loss_of) = copy.deepcopy(net.theirs).to(device), LOSSES[net.loss]
    x, y = torch.tensor(net.x, device=device), torch.tensor(net.y, device=device)
    if mode == "best" and x.ndim == 4:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    _, _, make_optimizer, options = OPTIMIZERS[net.optimizer]
    if mode != "eager":
        options = options | {"capturable": True} if make_optimizer is not torch.optim.SGD else options
        options = options | {"fused": True} if make_optimizer is not torch.optim.RMSprop else options
    optimizer = make_optimizer(model.parameters(), **options)

    def forward() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=mode == "best", cache_enabled=False):
            return loss_of(model(x), y)

    # All nets share this function, so PyTorch would take their shapes to vary, and compile slower code.
    is_compiled = mode in ("compiled", "best") and net.compiles
    run_forward = torch.compile(forward, dynamic=False) if is_compiled else forward

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = run_forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step if mode == "eager" else as_cuda_graph(step)


def as_cuda_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(GRAPH_WARM_UP):
            step()
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay(_owner: object = step) -> torch.Tensor:  # the graph does not keep its inputs alive
        graph.replay()
        return loss

    return replay
