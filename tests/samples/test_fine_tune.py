import json
import sys

import fine_tune
import image_folder
import numpy as np
import pytest
from checks import assert_close, integers
from onnx_checks import run_file
from PIL import ExifTags, Image

GREY = integers(8, 8, high=256).astype(np.uint8)


def test_images_read_as_a_viewer_shows_them(tmp_path, capsys):
    cats = tmp_path / "mes chats é"
    (cats / "2024").mkdir(parents=True)
    grey, turned = Image.fromarray(GREY), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    grey.save(cats / "grey.PNG")
    grey.convert("P").save(cats / "palette.gif")
    grey.convert("CMYK").save(cats / "2024" / "print.TIFF")
    grey.rotate(90).save(cats / "phone.png", exif=turned)
    Image.fromarray(GREY.astype(np.uint16) * 257).save(cats / "deep.png")
    Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY])).save(cats / "clear.png")
    grey.save(cats / "no extension", "PNG")
    for stray in (cats / ".hidden.png", tmp_path / "loose.png"):
        grey.save(stray)
    (cats / "Thumbs.db").write_text("no image")
    (cats / "cut.png").write_bytes((cats / "grey.PNG").read_bytes()[:60])

    found = list(image_folder.labelled_images(tmp_path, 8))
    assert [name for _, name in found] == [cats.name] * 7
    assert_close([pixels for pixels, _ in found], np.broadcast_to(GREY, (7, 3, 8, 8)))
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("loose.png", "Thumbs.db", "cut.png"))


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", *map(str, arguments)])
    fine_tune.main()


@pytest.mark.slow
@pytest.mark.long
def test_the_shipped_data_is_learnt(tmp_path, monkeypatch, capsys):
    run(monkeypatch, "--steps", 60, "--output", tmp_path / "clothes.onnx")
    assert float(capsys.readouterr().out.splitlines()[1].split()[-1]) > 0.7


@pytest.mark.slow
def test_the_exported_file_tells_a_users_classes_apart(tmp_path, monkeypatch):
    stripes = {"across": GREY[:, :1].repeat(8, 1), "längs": GREY[:1].repeat(8, 0)}
    for name, pixels in stripes.items():
        (tmp_path / name).mkdir()
        with pytest.raises(ValueError, match="two or more folders"):
            run(monkeypatch, tmp_path, "--size", 64)
        for shift in range(3):
            Image.fromarray(np.roll(pixels, shift, (0, 1))).save(tmp_path / name / f"{shift}.JPG")
    run(monkeypatch, tmp_path, "--size", 64, "--steps", 30, "--output", tmp_path / "stripes.onnx")
    images = np.stack([image_folder.as_pixels(Image.fromarray(each), 64) for each in stripes.values()])
    (scores,) = run_file(tmp_path / "stripes.onnx", images / np.float32(255))
    classes = json.loads((tmp_path / "stripes.classes.json").read_text())
    assert [classes[best] for best in scores.argmax(1)] == list(stripes)
