"""What to write in place of PyTorch's names. Errors say so; none of them becomes an alias."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn


def _table(entries: Mapping[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in entries.items() for name in names.split()}


_ON_DEVICE = "nothing: tensors are made on the best device. nn.devices.set_current chooses another"

PACKAGE = _table(
    {
        "Linear": "nn.Dense(in_ch, out_ch)",
        "linear": "nn.dense(x, weight, bias)",
        "Parameter": "nn.tensor(data, requires_grad=True), in an attribute of the module",
        "ModuleList ParameterList": "a plain list",
        "ModuleDict ParameterDict": "a plain dict",
        "Identity": "lambda x: x",
        "SiLU silu": "nn.swish",
        "Dropout1d Dropout2d": "nn.Dropout, which drops single elements",
        "Upsample interpolate": "nn.resize2d_nearest or nn.resize2d_bilinear",
        "BCEWithLogitsLoss BCELoss binary_cross_entropy": "nn.binary_cross_entropy_with_logits, on logits",
        "CrossEntropyLoss NLLLoss nll_loss": "nn.cross_entropy(logits, labels), classes last",
        "SmoothL1Loss smooth_l1_loss": "nn.huber_loss",
        "TransformerEncoderLayer TransformerEncoder": "your own block around nn.MultiHeadAttention",
        "RNN": "nn.GRU, or a loop with nn.scan",
        "functional nn": "the function itself, such as nn.relu",
        "init": "an initializer from nn.initializer, as a layer's weight_init",
        "utils": "nn.data.Loader for data, and an optimizer's clipnorm to clip gradients",
        "autograd": "nn.grad or nn.custom_gradient",
        "cuda device": _ON_DEVICE,
        "compile": "nn.jit",
        "autocast amp": 'nn.precision("mixed")',
        "inference_mode": "nn.no_grad()",
        "set_grad_enabled": "nn.no_grad() or nn.enable_grad()",
        "clone": "x.copy()",
        "manual_seed": "nn.seed",
        "from_numpy as_tensor FloatTensor LongTensor": "nn.tensor(data)",
        "float32 float16 bfloat16 int32 uint32 uint8 bool": 'its name as a string, such as "float32"',
        "long int64": '"int32", which is the widest integer type',
        "cat concatenate": "nn.concat",
        "chunk": "nn.split(x, parts, axis)",
        "clamp": "nn.clip",
        "gather": "nn.take_along_axis",
        "unsqueeze": "nn.expand_dims",
        "permute": "nn.transpose",
        "repeat_interleave": "nn.repeat",
        "arcsin": "nn.asin",
        "arccos": "nn.acos",
        "arctanh": "nn.atanh",
        "arctan2": "nn.atan2",
        "gammaln": "nn.lgamma",
        "special": "the function itself, such as nn.erf or nn.lgamma",
        "index_add scatter_reduce": "nn.scatter_add, nn.segment_sum or nn.segment_max",
        "inverse": "nn.linalg.inv",
        "cholesky": "nn.linalg.cholesky",
        "slogdet logdet": "nn.linalg.slogdet",
        "mm bmm": "a @ b",
        "multinomial distributions": "nn.categorical(logits)",
        "randperm": "nn.permutation",
        "randn_like": "nn.randn(x.shape)",
        "rand_like": "nn.rand(x.shape)",
        "fft": "nn.rfft or nn.irfft",
        "scaled_dot_product_attention": "nn.attention",
    }
)
OPTIM = _table(
    {
        "AdamW": "nn.optim.Adam(..., weight_decay=0.01)",
        "swa_utils AveragedModel": "nn.Average(model, decay)",
        "lr_scheduler": "a function as the optimizer's lr, such as nn.optim.cosine(peak, steps)",
    }
)
LINALG = _table(
    {
        "det": "nn.linalg.slogdet, which gives the sign and the log of the size",
        "eigvalsh": "nn.linalg.eigh(a)[0]",
        "norm vector_norm": "nn.norm",
    }
)
DATA = _table(
    {
        "DataLoader": "nn.data.Loader",
        "WeightedRandomSampler": "nn.data.Loader(dataset, weights=weights)",
        "TensorDataset": "nn.data.Batches(*arrays)",
        "Dataset": "any class with __len__ and __getitem__, for nn.data.Loader",
        "pad_sequence": "nn.data.pad_sequences",
    }
)
_STATE = {"state_dict": ".state()", "load_state_dict": ".load_state(state)"}
MODULE = _table(
    {
        **_STATE,
        "parameters": ".trainables()",
        "named_parameters buffers named_buffers": ".state(), which has every tensor by its name",
        "children named_children named_modules apply": ".modules(), which has every module by its path",
        "eval": ".set_training(False)",
        "train": ".set_training(True)",
        "training": ".is_training()",
        "requires_grad_": ".set_trainable(flag)",
        "zero_grad": "the optimizer's .zero_grad()",
        "register_buffer register_parameter add_module": "self.name = value",
        "to cuda cpu": _ON_DEVICE,
        "float half bfloat16": '.astype("float32"), "float16" or "bfloat16"',
    }
)
OPTIMIZER = _table({**_STATE, "param_groups": ".groups, or .lr"})
TENSOR = _table(
    {
        "view": ".reshape(...)",
        "permute": ".transpose(...)",
        "t": ".T",
        "unsqueeze": "x[None] or nn.expand_dims(x, axis)",
        "expand expand_as": "nn.broadcast_to(x, shape)",
        "numel": ".size",
        "dim": ".ndim",
        "float double half bfloat16 int long bool type type_as": '.astype(dtype), such as .astype("float32")',
        "cpu": ".numpy() alone",
        "cuda": _ON_DEVICE,
        "clone": ".copy()",
        "contiguous": "nothing: the compiler sees to the layout",
        "data": ".detach() to read it, and .assign(value) to change it",
        "copy_ fill_ zero_ add_ sub_ mul_ div_ clamp_ normal_ uniform_": ".assign(value)",
        "requires_grad_": ".requires_grad = True",
        "masked_fill masked_fill_": "nn.where(mask, value, x)",
        "repeat": "nn.tile(x, counts)",
        "split": "nn.split(x, parts, axis), which takes the number of parts and not their size",
        "pow": "x ** y",
        "eq": "x == y",
    }
)

# Each with the names that it may have here, of which a function has one at most.
_KEYWORDS = {
    "dim": "axis",
    "ns_steps": "steps",
    "dims": "axis axes",
    "keepdim": "keepdims",
    "start_dim": "start_axis",
    "input": "x",
    "in_features": "in_ch",
    "in_channels": "in_ch",
    "num_features": "in_ch",
    "num_channels": "in_ch",
    "out_features": "out_ch",
    "out_channels": "out_ch",
    "bias": "use_bias",
    "p": "rate",
    "kernel_size": "pool_size",
    "negative_slope": "alpha",
    "unbiased": "ddof",
    "correction": "ddof",
    "num_classes": "classes",
    "num_embeddings": "count",
    "embedding_dim": "features",
    "embed_dim": "features",
    "normalized_shape": "features",
    "num_heads": "heads",
    "num_groups": "groups",
    "attn_mask": "mask",
    "is_causal": "causal",
    "dropout_p": "dropout",
    "params": "tensors",
    "betas": "beta_1",
    "alpha": "rho",
    "hop_length": "hop",
    "num_workers": "workers",
    "collate_fn": "collate",
    "dim1": "axis1",
    "dim2": "axis2",
    "diagonal": "k",
    "target_lengths": "label_lengths",
}
_NEEDLESS = {
    "device": "tensors are made on the current device",
    "inplace": "tensors are values",
    "pin_memory": "batches arrive on the current device",
    "enable_gqa": "keys and values may always have fewer heads",
    "retain_graph": "a graph lasts while you hold its result",
}


def advise(error: AttributeError, table: Mapping[str, str]) -> None:
    """Add to its message, if the missing name is one of PyTorch's."""
    if advice := table.get(error.name or ""):
        error.args = (f"{error}. In litenn, write {advice}",)


def advise_for_tensor(error: AttributeError) -> None:
    """Most of PyTorch's methods are functions here."""
    name = error.name or ""
    as_function = {name: f"nn.{name}(x, ...)"} if name in sys.modules["litenn"].__all__ else {}
    advise(error, {**PACKAGE, **as_function, **TENSOR})


def missing_in(package: str, table: Mapping[str, str]) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a package. It also knows `Conv2d` from `Conv2D`, and `MSELoss` from `mse_loss`."""

    def __getattr__(name: str) -> NoReturn:
        prefix, own = package.replace("litenn", "nn"), sys.modules[package].__all__
        alike = [f"{prefix}.{each}" for each in own if _letters(each) == _letters(name)]
        error = AttributeError(f"module {package!r} has no attribute {name!r}", name=name)
        advise(error, {name: alike[0], **table} if alike else table)
        raise error

    return __getattr__


def refuse_keywords(title: str, function: Callable[..., Any], keywords: Iterable[str]) -> None:
    """Raise TypeError for a keyword of PyTorch's that `function` has under another name, or does not need."""
    if not (suspects := [name for name in keywords if name in _KEYWORDS or name in _NEEDLESS]):
        return
    parameters = inspect.signature(function).parameters
    for name in (each for each in suspects if each not in parameters):
        renamed = [f"write {own}=" for own in _KEYWORDS.get(name, "").split() if own in parameters]
        if advice := _NEEDLESS.get(name) or "".join(renamed):
            advice += " and beta_2=" * (name == "betas")
            raise TypeError(f"{title} has no argument {name!r}. In litenn, {advice}") from None


class ExplainsKeywords:
    """A base for classes whose arguments have other names in PyTorch. A user's own `__init__` is let be."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs and getattr(cls.__init__, "__module__", "").startswith("litenn."):
            refuse_keywords(cls.__name__, cls.__init__, kwargs)
        return super().__new__(cls)


def _letters(name: str) -> str:
    return name.replace("_", "").lower()
