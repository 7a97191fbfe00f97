"""Whole training runs beside PyTorch, from the same weights."""

import pytest

import litenn as nn

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_losses_follow_pytorch_step_by_step(name):
    from nets import Size
    from steps import make_net, our_step, their_step

    net = make_net(name, Size(on_gpu=False, is_round=False))
    ours, theirs = our_step(net), their_step(net, "cpu")
    assert [ours().item() for _ in range(10)] == pytest.approx([theirs().item() for _ in range(10)], rel=2e-3)


def test_one_cycle_is_pytorchs():
    import torch

    optimizer = torch.optim.SGD([torch.zeros(1)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=37)
    for step in range(37):
        assert nn.optim.one_cycle(0.1, 37)(step) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
