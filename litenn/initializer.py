"""Starting values for weights. Any function from a shape to an array serves as well."""

from litenn.modules.initializers import (
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    MeshGrid2D,
    Orthogonal,
    RandomNormal,
    RandomUniform,
    Scalar,
)
from litenn.modules.snake import SnakeKaimingNormal, SnakeKaimingUniform

__all__ = [
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "MeshGrid2D",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "Scalar",
    "SnakeKaimingNormal",
    "SnakeKaimingUniform",
]
