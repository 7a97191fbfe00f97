"""The draws are an input here, one for each image. `test_augment.py` tests real ones."""

import numpy as np
from checks import case, normal, replaced

import litenn as nn

PERCENTS = np.int32([1, 55, 99]).reshape(3, 1, 1, 1)


def row(augment, *options, reference, size=(4, 5)):
    def function(x, percents):
        with replaced(nn.augment, "uniform", lambda shape, device: percents / 100):
            return augment(x, *options)

    def each_image(x, percents):
        return np.array([reference(*pair) for pair in zip(x, percents.ravel() / 100)]).reshape(-1, 2, *size)

    return case(f"augment.{augment.__name__}", function, each_image, normal(3, 2, 4, 5), PERCENTS)


def crop(image, draw):
    top, left = int(draw * 4), int(draw * 5)
    return np.pad(image, ((0, 0), (1, 1), (2, 2)))[:, top : top + 3, left : left + 5]


def erase(image, draw):
    corner, kept = int(draw * 3), np.ones((4, 5))
    kept[corner : corner + 2, corner : corner + 3] = 0
    return image * kept


CASES = [
    row(nn.augment.flip, reference=lambda image, draw: image[..., ::-1] if draw >= 0.5 else image),
    row(nn.augment.crop, (3, 5), (1, 2), reference=crop, size=(3, 5)),
    row(nn.augment.erase, (2, 3), reference=erase),
]
