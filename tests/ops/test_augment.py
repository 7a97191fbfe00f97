from collections import Counter

import numpy as np
import pytest
from checks import counting

import litenn as nn

IMAGE = np.arange(1, 25, dtype=np.uint8).reshape(2, 3, 4)
IMAGES = np.broadcast_to(IMAGE, (1200, *IMAGE.shape))
PADDED = np.pad(IMAGE, ((0, 0), (1, 1), (2, 2)))


def erased(top, left):
    image = IMAGE.copy()
    image[:, top : top + 2, left : left + 2] = 0
    return image


def all_three(x):
    return nn.augment.erase(nn.augment.crop(nn.augment.flip(x), (3, 4), padding=1), 2)


@pytest.mark.parametrize(
    ("augment", "outcomes"),
    [
        (nn.augment.flip, [IMAGE, IMAGE[..., ::-1]]),
        (
            lambda x: nn.augment.crop(x, (3, 6), padding=(1, 2)),
            [PADDED[:, top : top + 3, left : left + 6] for top, left in np.ndindex(3, 3)],
        ),
        (lambda x: nn.augment.erase(x, 2), [erased(*corner) for corner in np.ndindex(2, 3)]),
    ],
)
def test_each_image_and_each_replay_draws_evenly_from_all_outcomes(augment, outcomes):
    jitted = nn.jit(augment)
    first, second = jitted(IMAGES).numpy(), jitted(IMAGES).numpy()
    counts = Counter(image.tobytes() for image in second)
    assert counts.keys() == {each.tobytes() for each in outcomes}
    assert list(counts.values()) == pytest.approx([len(IMAGES) / len(outcomes)] * len(outcomes), rel=0.3)
    assert (first != second).any()


def test_they_fuse(each_style):
    jitted, images = nn.jit(lambda x: all_three(x) / 255), nn.tensor(IMAGES)
    jitted(images)
    with counting() as counts:
        jitted(images)
    assert counts.launches <= 2  # the draws, and the pixels


def test_types_are_kept():
    def results(*images):
        return [(nn.seed(3), all_three(x))[1] for x in images]

    types = ["uint8", "bool", "int32", "float32", "float16", "bfloat16"]
    found = nn.jit(results)(*(nn.tensor(IMAGES[:5], dtype) for dtype in types))
    for x, dtype in zip(found, types):
        np.testing.assert_array_equal(x.numpy(), found[0].numpy().astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.augment.flip(IMAGE), r"\(N, C, H, W\), not \(2, 3, 4\)"),
        (lambda: nn.augment.crop(IMAGES, 6, padding=1), r"\(6, 6\) does not fit in \(5, 6\)"),
        (lambda: nn.augment.crop(IMAGES, 2, padding=-1), "padding must be at least 0"),
        (lambda: nn.augment.erase(IMAGES, (1, 5)), "does not fit"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
