"""The samples that draw a picture learn, and leave it."""

import re
import sys

import autoencoder
import neural_ode
import poisson
import pytest
import sweep
import transformer
import wgan

POEM = "Où sont les neiges d’antan ?\nPrince, n’enquerez de semaine.\n"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(sample, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [sample.__file__, *map(str, arguments)])
        sample.main()
        assert (tmp_path / f"{sample.__name__}.png").read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_autoencoder_learns(run):
    assert float(re.search(r"test SSIM (.*)", run(autoencoder, "--epochs", 2))[1]) > 0.6


@pytest.mark.slow
def test_the_gan_finds_every_cluster(run):
    inside, rarest = map(int, re.findall(r"(\d+)%", run(wgan, "--steps", 2000)))
    assert inside > 60
    assert rarest > 3


@pytest.mark.slow
def test_the_transformer_learns_a_text_by_heart(run, tmp_path):
    (tmp_path / "poem").write_text(POEM * 20, "utf-8")
    printed = run(transformer, "poem", "--steps", 120, "--length", 200)
    assert POEM in printed
    assert float(re.search(r"held-out loss (\S+)", printed)[1]) < 0.1


@pytest.mark.slow
def test_the_neural_ode_follows_the_pendulum(run):
    assert float(re.search(r"at most (\S+)", run(neural_ode))[1]) < 0.5


@pytest.mark.slow
def test_the_sweep_finds_a_rate_inside_its_range(run):
    rate, accuracy = map(float, re.search(r"rate is (\S+), .* of (\S+)", run(sweep, "--steps", 100)).groups())
    assert sweep.RATES[1] < rate < sweep.RATES[-1]
    assert accuracy > 0.75


@pytest.mark.slow
def test_the_physics_informed_net_finds_the_exact_solution(run):
    assert float(re.search(r"at most (\S+)", run(poisson, "--steps", 1000))[1]) < 0.01


def test_a_text_reads_the_same_however_it_was_saved(tmp_path):
    saved = "\ufeff" + POEM.replace("\n", "\r\n").replace("ù", "u\u0300") * 20
    (tmp_path / "poem").write_bytes(saved.encode())
    assert transformer.read_text(tmp_path / "poem") == POEM * 20
    assert len(transformer.read_text(None)) > 400_000


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"short", "has 5 characters"), ((POEM * 20).encode("cp1252"), "Save it as UTF-8")],
)
def test_a_text_that_cannot_serve_is_named(tmp_path, content, message):
    (tmp_path / "poem").write_bytes(content)
    with pytest.raises(transformer.TextError, match=f"poem.*{message}"):
        transformer.read_text(tmp_path / "poem")
