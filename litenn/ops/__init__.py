"""The ops, one file or folder for each family. Importing the package gives Tensor its operators."""

from litenn.ops import methods

methods.bind()
