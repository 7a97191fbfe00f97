"""After a fault, work goes on, and all state is that of a whole step."""

import concurrent.futures
import itertools
import os
import signal
import subprocess
import sys
import threading

import pytest
from checks import assert_close, normal

import litenn as nn
from litenn.backend.cache import write_to_cache
from litenn.backend.memory import Pool

X = normal(4, 3)


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(
            nn.Dense(3, 3, weight_init=lambda shape: normal(*shape)), nn.BatchNorm1D(3)
        )
        self.optimizer = nn.optim.SGD(self.model.trainables(), momentum=0.5, lr=lambda t: 0.1 / (1 + t))
        self.before = nn.Tensor((3,))  # a replay swaps this one's buffer, and overwrites the others
        self.jitted = nn.jit(self.step)

    def step(self, x):
        self.optimizer.zero_grad()
        self.accumulate(x)
        self.before.assign(self.model[1].beta)
        self.optimizer.step()

    def accumulate(self, x):
        nn.square(self.model(x) - x).mean().backward()

    def state(self):
        tensors = [*self.model.state().values(), *self.optimizer.state().values(), self.before]
        return [x.numpy().tolist() for x in tensors]

    def restore(self, state):
        *values, before = state
        count = len(self.model.state())
        self.model.load_state(dict(zip(self.model.state(), values[:count])))
        self.optimizer.load_state(dict(zip(self.optimizer.state(), values[count:])))
        self.before.assign(before)


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts background jobs with that signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupted(action, moment):
    """Press Ctrl-C as the `moment`-th function returns. False if the action has fewer."""
    returns = itertools.count()

    def trace(frame, event, argument):
        if event == "return" and next(returns) == moment:
            signal.raise_signal(signal.SIGINT)
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert next(returns) <= moment  # it was not lost
    return False


@pytest.mark.parametrize(("name", "stride"), [("replay", 1), ("optimizer", 13), ("load", 13)])
def test_ctrl_c_at_any_moment_leaves_the_state_before_or_after(name, stride, tmp_path):
    trainer = Trainer()
    nn.save_checkpoint(tmp_path / "start", trainer.model, trainer.optimizer)
    action = {
        "replay": lambda: trainer.jitted(X),
        "optimizer": trainer.optimizer.step,
        "load": lambda: nn.load_checkpoint(tmp_path / "start", trainer.model, trainer.optimizer),
    }[name]
    trainer.jitted(X)
    before = trainer.state()
    action()
    after, handler = trainer.state(), signal.getsignal(signal.SIGINT)
    for moment in itertools.count(0, stride):
        trainer.restore(before)
        was_stopped = interrupted(action, moment)
        assert trainer.state() in (before, after)
        assert signal.getsignal(signal.SIGINT) is handler
        if not was_stopped:
            break
    assert moment > 20 and trainer.state() == after != before


@pytest.mark.parametrize(("name", "stride"), [("replay", 1), ("optimizer", 29), ("recording", 211)])
def test_the_handler_of_any_signal_sees_a_whole_step(name, stride):
    trainer, seen, returns = Trainer(), [], itertools.count()
    trainer.jitted(X)
    actions = {"replay": trainer.jitted, "optimizer": lambda x: trainer.optimizer.step()}
    action = actions.get(name) or nn.jit(trainer.step)

    def signal_often(frame, event, argument):
        if event == "return" and next(returns) % stride == 0:
            sys.setprofile(None)
            os.kill(os.getpid(), signal.SIGUSR1)
            sys.setprofile(signal_often)

    before, handler = trainer.state(), signal.signal(signal.SIGUSR1, lambda *_: seen.append(trainer.state()))
    try:
        sys.setprofile(signal_often)
        action(X)
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, handler)
    after = trainer.state()
    assert len(seen) > 2 and before != after and all(state in (before, after) for state in seen)


def test_a_value_that_another_thread_takes_during_a_step_keeps_it(hasty_threads):
    weight, reads = nn.zeros(3), []

    def take():
        snapshot = weight.detach()
        taken.set()
        return snapshot, snapshot.tolist()

    def schedule(step):
        """It runs once the replay has decided to overwrite the weight where it lies."""
        reads.append(hasty_threads.submit(take))
        taken.wait(60)
        concurrent.futures.wait(reads, timeout=0.05)
        return 1.0

    taken, optimizer = threading.Event(), nn.optim.SGD([weight], lr=schedule)
    weight.grad = nn.ones(3)
    nn.jit(optimizer.step)()
    snapshot, first = reads[0].result()
    assert snapshot.tolist() == first


def test_a_second_ctrl_c_does_not_wait():
    def schedule(step):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("went on")

    trainer = Trainer()
    trainer.optimizer.lr, before = schedule, trainer.state()
    with pytest.raises(KeyboardInterrupt):
        trainer.jitted(X)
    assert trainer.state() == before


def fails_to_allocate(action, allowed):
    """Run `action` on a device that is full after so many more blocks. False if those were enough."""
    take, taken = Pool.take, itertools.count()

    def take_some(pool, size):
        if next(taken) >= allowed:
            raise MemoryError
        return take(pool, size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pool, "take", take_some)
        try:
            action()
        except MemoryError:
            return True
    return False


@pytest.mark.parametrize("name", ["replay", "accumulating replay", "optimizer"])
def test_running_out_of_memory_at_any_allocation_changes_nothing(name):
    trainer = Trainer()
    accumulate = nn.jit(trainer.accumulate)
    actions = {"replay": lambda: trainer.jitted(X), "accumulating replay": lambda: accumulate(X)}
    trainer.jitted(X)
    before, grad = trainer.state(), trainer.model[0].weight.grad.numpy()
    for allowed in itertools.count():
        if not fails_to_allocate(actions.get(name, trainer.optimizer.step), allowed):
            break
        assert trainer.state() == before
        if name != "replay":  # which begins with zero_grad
            assert_close(trainer.model[0].weight.grad, grad, 0)
    assert allowed > 2 and trainer.state() != before


def test_a_batch_that_is_too_large_leaves_no_trace_in_running_statistics(device, monkeypatch):
    trainer, huge = Trainer(), nn.broadcast_to(nn.tensor(X[0]), (1 << 17, 3))
    before = trainer.state()
    monkeypatch.setattr(device.runtime.pool, "largest_block", 1 << 20)
    with pytest.raises(MemoryError, match="smaller batch"):
        trainer.model[1](huge)
    assert trainer.state() == before


def test_an_exception_while_recording_changes_nothing():
    trainer, twin, problems = Trainer(), Trainer(), [ZeroDivisionError, KeyboardInterrupt]

    @nn.jit
    def step(x):
        trainer.step(x)
        if problems:
            trainer.model.set_training(False)
            with nn.no_grad(), nn.precision("bf16"):
                raise problems.pop()

    for problem in problems[::-1]:
        with pytest.raises(problem):
            step(X)
        assert trainer.state() == twin.state() and trainer.model[1].is_training()
    step(X)
    twin.jitted(X)
    assert trainer.state() == twin.state()


@pytest.fixture
def hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_train_their_own_models_or_share_a_step(hasty_threads):
    def train(trainer, step, count):
        for _ in range(count):
            getattr(trainer, step)(X)
        return trainer.state()

    for step in ("step", "jitted"):
        states = list(hasty_threads.map(lambda _, step=step: train(Trainer(), step, 12), range(4)))
        assert states == [train(Trainer(), step, 12)] * 4
    shared = Trainer()
    list(hasty_threads.map(shared.jitted, [X] * 12))
    assert shared.state() == states[0]


@pytest.mark.filterwarnings("ignore:the jitted")
def test_one_threads_recording_and_modes_do_not_reach_another(hasty_threads):
    inside, done, weight = threading.Event(), threading.Event(), nn.tensor(X, requires_grad=True)

    @nn.jit
    def waiting():
        with nn.no_grad():
            inside.set()
            done.wait(60)
            return weight * 2

    result = hasty_threads.submit(waiting)
    inside.wait(60)
    doubled = weight * 2
    values = doubled.numpy()
    done.set()
    assert doubled.requires_grad and not result.result().requires_grad
    assert_close(result.result(), values)


def run_python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_after_fork_the_child_is_refused_and_the_parent_goes_on_without_a_cache(tmp_path):
    code = """if True:
        import os, sys, litenn as nn
        x, double = nn.tensor([1.0, 2.0]), nn.jit(lambda x: x * 2)
        double(x).numpy()
        if not os.fork():
            for action in (x.numpy, lambda: double(x), lambda: x * 2, lambda: nn.ones(1), nn.devices.wait):
                try:
                    action()
                except nn.DeviceError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print((double(x) + 1).numpy())"""
    (tmp_path / "file").touch()
    nowhere = dict.fromkeys(("LITENN_CACHE", "POCL_CACHE_DIR"), str(tmp_path / "file" / "cache"))
    assert run_python(code, **nowhere).split() == ["True"] * 5 + ["[3.", "5.]"]


def test_writers_of_a_shared_cache_leave_whole_files_and_no_drafts(tmp_path, hasty_threads):
    contents = [bytes([number]) * 100_000 for number in range(40)]

    def write_and_read(content):
        return write_to_cache(tmp_path / "entry", content) and (tmp_path / "entry").read_bytes() in contents

    assert all(hasty_threads.map(write_and_read, contents))
    (tmp_path / "taken").mkdir()
    assert not write_to_cache(tmp_path / "taken", b"content")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["entry", "taken"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_is_never_swallowed_by_a_finalizer():
    code = """if True:
        import random, signal, time, litenn as nn
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        x, lost = nn.tensor([1.0]), 0
        (x + 1).item()
        for _ in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0002, 0.002))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    x + 1
                time.sleep(1)
                lost += 1
            except KeyboardInterrupt:
                pass
        print(lost)"""
    assert run_python(code) == "0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_running_out_of_address_space_raises(device):
    code = """if True:
        import resource, litenn as nn
        block, kept = nn.ones(1 << 20), []
        (block + 1).numpy()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2)
        try:
            for _ in range(200):
                kept.append(block + 1)
                nn.devices.wait()
        except MemoryError:
            pass
        print(len(kept) < 200)"""
    is_refused = run_python(code) == "True\n"
    assert is_refused or not device.traits.is_cpu  # a GPU's memory need not lie in the address space
