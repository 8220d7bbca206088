"""The inputs that a table can ask for, and their hostile values.

One compiled function runs on several scenes. Each scene is one way to be hostile, since a NaN would hide
all the others in any op that mixes its elements. A pointwise op needs only one scene, with everything in it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

FLOAT_SCENES = (
    "plain",
    "ties",
    "zeros",
    "constant",
    "offset",
    "wide",
    "huge",
    "tiny",
    "masked",
    "blind",
    "inf",
    "nan",
)
INTEGER_SCENES = ("plain", "ties", "huge")
POINTWISE_SIZE = 4099  # odd, so that vector loops have a tail
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """`draw` takes the scene and the dtype, and uses PyTorch's generator."""

    draw: Callable[[str, torch.dtype], Tensor]
    dtype: torch.dtype | None = None  # else the one that is being swept
    differentiable: bool = True
    weight_name: str | None = None


def picks(values: list[float] | Tensor, shape: Shape) -> Tensor:
    pool = values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.float64)
    return pool[torch.randint(len(pool), shape)]


def sprinkled(x: Tensor, values: list[float], count: int) -> Tensor:
    places = torch.randperm(x.numel())[:count]
    x.view(-1)[places] = picks(values, (len(places),))
    return x


def hostile_floats(scene: str, dtype: torch.dtype, shape: Shape) -> Tensor:
    x = torch.randn(shape, dtype=torch.float64)
    narrow = dtype == torch.float16
    if scene == "ties":
        return picks([-2, -1, -0.0, 0, 0, 0.5, 1, 1, 2], shape)
    if scene == "zeros":
        return torch.zeros(shape)
    if scene == "constant":
        return torch.full(shape, 123.4567 if narrow else 1234.567)
    if scene == "offset":
        return x + (1000 if dtype in (torch.float32, torch.float64) else 20)
    if scene == "wide":
        return x * 40
    if scene == "huge":  # squares overflow
        return x * (4000 if narrow else 1e25)
    if scene == "tiny":  # squares vanish
        return x * (1e-4 if narrow else 1e-25)
    if scene == "masked":
        return sprinkled(x, [-math.inf], 1 + x.numel() // 16)
    if scene == "blind" and x.dim() and x.numel():  # a whole row is masked
        x.view(-1, shape[-1])[-1] = -math.inf
    if scene == "inf":
        return sprinkled(x, [math.inf, math.inf, -math.inf], 2)
    return sprinkled(x, [math.nan], 1) if scene == "nan" else x


def hostile_integers(scene: str, dtype: torch.dtype, shape: Shape) -> Tensor:
    if dtype == torch.bool:
        return torch.rand(shape) < {"plain": 0.5, "ties": 0.05}.get(scene, 0.95)
    if scene == "huge":
        return picks(special_values(dtype), shape)
    reach = 2 if scene == "ties" else 9
    return torch.randint(-reach if dtype.is_signed else 0, reach + 1, shape)


def hostile(scene: str, dtype: torch.dtype, shape: Shape) -> Tensor:
    return (hostile_floats if dtype.is_floating_point else hostile_integers)(scene, dtype, shape)


@cache
def special_values(dtype: torch.dtype) -> Tensor:
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        sizes = [0, 1, 2, 3, 5, 7, 8, 31, 32, 63, 64, 100, 2**24 + 1, 2**53 + 1, high - 1, high]
        return torch.tensor(sorted({low} | {s * n for n in sizes for s in (1, -1) if low <= s * n <= high}))
    limits = torch.finfo(dtype)
    magnitudes = [
        0,
        0.1,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        6,
        20,
        100,
        8192,
        math.inf,
        1 - limits.eps / 2,
        1 + limits.eps,
    ]
    magnitudes += [
        limits.max,
        limits.max**0.6,
        limits.tiny,
        limits.tiny**0.6,
        limits.tiny / 4,
        limits.eps / 4,
    ]
    return torch.tensor([math.nan] + [s * m for m in magnitudes for s in (1.0, -1.0)], dtype=torch.float64)


def pointwise_values(dtype: torch.dtype, position: int, count: int) -> Tensor:
    """Operand `position` of `count`. The first two meet in every pair of special values."""
    special = special_values(dtype)
    if position > 1:
        parts = [picks(special, (len(special) ** 2,))]
    elif count > 1:
        parts = [special.repeat(len(special)) if position else special.repeat_interleave(len(special))]
    else:
        parts = [special]
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        low, high = math.log2(limits.tiny), math.log2(limits.max)
        if count == 1:
            powers = torch.cat([2.0 ** torch.arange(-40.0, 64), 10.0 ** torch.arange(-10.0, 11).double()])
            parts += [powers, -powers, torch.arange(-120, 120, 0.5), torch.arange(-12, 12, 0.03125)]
        parts += [picks([1, -1], (600,)) * 2 ** torch.empty(600).double().uniform_(low, high)]
        parts += [torch.randn(400) * 30, torch.rand(400), torch.randn(POINTWISE_SIZE) * 2]
    else:
        parts += [hostile_integers("plain", dtype, (POINTWISE_SIZE,))]
    return torch.cat([part.to(dtype) for part in parts])[:POINTWISE_SIZE]


# ---- What the tables use


def Each(position: int, count: int, dtype: torch.dtype | None = None) -> Input:
    """An operand of a pointwise op. The names x, y and z are these unless an entry says otherwise."""
    return Input(lambda _, dtype: pointwise_values(dtype, position, count), dtype)


def T(*shape: int, dtype: torch.dtype | None = None, grad: bool = True) -> Input:
    """Hostile in every scene."""
    return Input(lambda scene, dtype: hostile(scene, dtype, shape), dtype, grad)


def W(*shape: int, dtype: torch.dtype | None = None, grad: bool = True) -> Input:
    """A weight: ordinary numbers, which are whole in the scene of ties."""
    return Input(
        lambda scene, dtype: hostile("ties" if scene == "ties" else "plain", dtype, shape), dtype, grad
    )


def Weight(name: str, values: Input) -> Input:
    """What a layer of the C API finds in its module under that name. It is the same in every scene."""
    return replace(values, weight_name=name)


def Positive(*shape: int, grad: bool = True) -> Input:
    return Input(lambda *_: torch.rand(shape) * 2 + 0.125, None, grad)


def Unit(*shape: int, grad: bool = True) -> Input:
    """Probabilities, with 0, 1 and their neighbours."""

    def draw(scene: str, dtype: torch.dtype) -> Tensor:
        limits = torch.finfo(dtype)
        if scene in ("ties", "zeros"):
            return picks([0, 0.5, 1], shape)
        return (
            picks([limits.tiny, 1e-20, 1e-7, 1 - limits.eps / 2], shape)
            if scene == "tiny"
            else torch.rand(shape)
        )

    return Input(draw, None, grad)


def Distinct(*shape: int) -> Input:
    """For ops that may break ties as they like. At most 256 elements, which bfloat16 can tell apart."""
    count = math.prod(shape)
    return Input(lambda _, dtype: (torch.randperm(count) - count // 2 * dtype.is_signed).reshape(shape))


def Index(bound: int, *shape: int, low: int = 0, dtype: torch.dtype = torch.int64) -> Input:
    return Input(lambda *_: torch.randint(low, bound, shape), dtype)


def Permutation(bound: int, *shape: int) -> Input:
    """Indices below `bound`, all different."""
    return Input(lambda *_: torch.randperm(bound)[: math.prod(shape)].reshape(shape), torch.int64)


def Mask(*shape: int) -> Input:
    """Also all false, and all true."""
    return Input(lambda scene, _: torch.rand(shape) < {"zeros": 0, "constant": 1}.get(scene, 0.6), torch.bool)


def Among(values: list[float], *shape: int, grad: bool = True) -> Input:
    return Input(lambda *_: picks(values, shape), None, grad)


def Given(values: object, dtype: torch.dtype | None = None, grad: bool = True) -> Input:
    exact = torch.float64 if dtype is None else dtype
    return Input(lambda *_: torch.tensor(values, dtype=exact), dtype, grad)
