"""What an operation is. Array libraries know an operation by these methods alone, and never by its class."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

from poolkit._arrays import Array, Layout, TensorMeta
from poolkit._dtypes import INTEGER_RANGES
from poolkit._frozen import frozen
from poolkit._geometry import Order, Shape
from poolkit._lang import Isa
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._ops.jacobian import Algebra, Factor, Series, Term
from poolkit._plan.builder import PlanBuilder
from poolkit._runtime.base import Plan
from poolkit._runtime.llvm_lock import compiling


class Operation(ABC):
    """A frozen description of a call. It is differentiable in its first input and its first result alone."""

    name: ClassVar[str]
    operands: ClassVar[tuple[str, ...]]  # that it always has
    returns_list: ClassVar[bool] = False  # as an operator
    derivative_cancels: ClassVar[bool] = False  # so it needs float64, even if the caller has that off
    is_audited: ClassVar[bool] = False  # whether results whose values can be seen must pass `audit`

    order: Order  # of the results that are allocated for it

    def __eq__(self, other: object) -> bool:
        # Dictionaries compare by identity first, so a NaN that is `math.nan` equals itself.
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.name, *vars(self).values()))

    def replace(self, **changes: Any) -> Self:
        return cast(Self, dataclasses.replace(cast(Any, self), **changes))

    @property
    @abstractmethod
    def coupled_axes(self) -> tuple[int, ...]:
        """The axes along which elements meet. Any other can be split among devices."""

    @abstractmethod
    def check(self, inputs: Sequence[TensorMeta]) -> None:
        """Refuses what the kernels could not trust, whether a public function or a stored program asks."""

    @abstractmethod
    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        """The shape that all results share."""

    def result_dtypes(self) -> tuple[str | None, ...]:
        """The dtype of each result; None stands for the first input's."""
        return (None,)

    def index_limit(self, shapes: Sequence[Shape]) -> int | None:
        """If the second input holds the caller's indices: how many positions they may name."""
        return None

    @abstractmethod
    def batched(self) -> Self:
        """The same operation on arrays that all have one more axis in front."""

    @abstractmethod
    def schedule(self, plan: PlanBuilder) -> None:
        """Adds the steps that compute results which are not empty."""

    def plan(self, isa: Isa, layouts: Sequence[Layout]) -> Plan:
        """The plan for these inputs and results."""
        builder = PlanBuilder(isa, layouts)
        if 0 not in layouts[-1].shape:
            with compiling():  # A fork must not cut short the import of a schedule.
                self.schedule(builder)
        return builder.finish()

    @property
    def is_continuous(self) -> bool:
        """Whether a float input gives a first result that can have a derivative, and not positions."""
        return self.result_dtypes()[0] not in INTEGER_RANGES

    @property
    def keeps_unit(self) -> bool:
        """Whether the first result has the physical unit of the first input."""
        return True

    @property
    def takes_mask(self) -> bool:
        """Whether the first input may be a masked array, whose mask then acts as `where`."""
        return False

    def audit(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """For an operation that `is_audited`: raises if the results are not the true ones."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        return self.linearized() is self

    def for_training(self, *, any_extent: bool = False) -> Self:
        """The same with any further, last, results that the derivative needs.

        With `any_extent`, their dtypes must not depend on the extents.
        """
        return self

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        """What `jacobian` needs. Never the first result, which the caller may change in place."""
        return inputs[1:]

    def linearized(self) -> "Operation | None":
        """The one linear operation, if any, that takes a tangent and the residuals to the result's."""
        return None

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """The derivative of the first result by the first input, `x`, as a sum of terms."""
        linear = self.linearized()
        if linear is None:
            raise NotImplementedError(f"poolkit's {self.name} has no derivative")
        return [Term(linear, x.dtype, positions=residuals)]

    def fused_gradient(
        self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array], dy: Array
    ) -> "Fused | None":
        """Gives a CPU's operation and its inputs, if there is one that pulls `dy` back in a single pass."""
        return None

    @property
    def is_composite(self) -> bool:
        """Whether a linear operation is run, and transposed, as its `factors`."""
        return False

    def factors(self, xp: Algebra, shape: Shape, like: Array, positions: Sequence[Array]) -> Sequence[Factor]:
        """Linear operations that, one after the other, do this one to an input of this shape."""
        return [(self, positions)]

    def transpose(self, shape: Shape, dtype: str) -> "Operation":
        """The transpose of a linear operation whose first input has this shape and dtype."""
        raise NotImplementedError(f"poolkit's {self.name} is not linear")

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        """The results by the array library's own operations, for a program that must run without poolkit."""
        raise NotImplementedError(
            f"poolkit's {self.name} cannot be exported, since the array library has no equivalent; "
            "call it outside the exported function"
        )

    def on_padded_copies(
        self, xp: Algebra, inputs: Arrays, apply: Callable[["Operation", Arrays], Arrays]
    ) -> Arrays:
        """The results, by an `apply` that knows neither boundaries nor broadcasting. For an export."""
        return apply(self, inputs)


Fused = tuple[Operation, Sequence[Array]]

OPERATIONS: dict[str, type[Operation]] = {}

Class = TypeVar("Class", bound=type[Operation])


@dataclass_transform(frozen_default=True, eq_default=False)
def operation(name: str, operands: tuple[str, ...] = ("x",)) -> Callable[[Class], Class]:
    """Makes a class a frozen dataclass, and the operator `torch.ops.poolkit.<name>`.

    Stored programs hold the name, the operands and the fields, so a released operation may only gain trailing
    fields with defaults.
    """

    def register(kind: Class) -> Class:
        kind.name, kind.operands, OPERATIONS[name] = name, operands, kind
        return frozen(kind)

    return register


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """The same axes after a new first one."""
    return tuple(axis + 1 for axis in axes)
