"""The base class of operations. Array libraries use only its methods, and never test for a subclass."""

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
from poolkit._ops.jacobian import Algebra, Eager, Factor, Series, Term
from poolkit._plan.builder import PlanBuilder
from poolkit._runtime.base import Plan
from poolkit._runtime.llvm_lock import compiling


class Operation(ABC):
    """A frozen description of a call.

    Only its first result is differentiable, and only by its first input.
    """

    name: ClassVar[str]
    operands: ClassVar[tuple[str, ...]]  # the names of the inputs that it always has
    returns_list: ClassVar[bool] = False  # whether its PyTorch operator returns a list
    is_audited: ClassVar[bool] = False  # whether results whose values can be seen must pass `audit`

    order: Order  # the memory order of the results that are allocated for it

    def __eq__(self, other: object) -> bool:
        # Dictionaries compare by identity first, so a NaN that is `math.nan` equals itself.
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.name, *vars(self).values()))

    def replace(self, **changes: Any) -> Self:
        return cast(Self, dataclasses.replace(cast(Any, self), **changes))

    @property
    def derivative_needs_float64(self) -> bool:
        """Whether the derivative takes steps in float64, even where the caller has switched that off."""
        return False

    @property
    @abstractmethod
    def coupled_axes(self) -> tuple[int, ...]:
        """The axes along which a result depends on several elements. Any other can be split among devices."""

    @abstractmethod
    def check(self, inputs: Sequence[TensorMeta]) -> None:
        """Refuses arguments that the kernels could not trust, from a public function or a stored program."""

    @abstractmethod
    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Returns the shape that all results share."""

    def result_dtypes(self) -> tuple[str | None, ...]:
        """Returns the dtype of each result. None stands for the first input's."""
        return (None,)

    def index_limit(self, shapes: Sequence[Shape]) -> int | None:
        """Returns how many positions the second input may name, or None if it holds no caller's indices."""
        return None

    @abstractmethod
    def batched(self) -> Self:
        """Returns the same operation for arrays that all have one more axis in front."""

    @abstractmethod
    def schedule(self, plan: PlanBuilder) -> None:
        """Adds the steps that compute the results. It is never called for empty results."""

    def plan(self, isa: Isa, layouts: Sequence[Layout]) -> Plan:
        """Returns the plan for inputs and results with these layouts."""
        builder = PlanBuilder(isa, layouts)
        if 0 not in layouts[-1].shape:
            with compiling():  # A fork must not cut short the import of a schedule.
                self.schedule(builder)
        return builder.finish()

    @property
    def is_continuous(self) -> bool:
        """Whether the first result holds values, which can have a derivative, rather than positions."""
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
        """Raises an error if the results are not the true ones. It is called only if `is_audited`."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        return self.linearized() is self

    def for_training(self, *, any_extent: bool = False) -> Self:
        """Returns the same operation, with any results that the derivative needs appended.

        With `any_extent`, their dtypes must not depend on the extents.
        """
        return self

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        """Returns the arrays to save for `jacobian`.

        They never include the first result, which the caller may change in place.
        """
        return inputs[1:]

    def linearized(self) -> "Operation | None":
        """Returns the linear operation that maps a tangent and the residuals to the result's tangent.

        It is None if the derivative takes more than one operation, or does not exist.
        """
        return None

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Returns the derivative of the first result by the first input, `x`, as a sum of terms."""
        linear = self.linearized()
        if linear is None:
            raise NotImplementedError(f"poolkit's {self.name} has no derivative")
        return [Term(linear, x.dtype, positions=residuals)]

    def fused_gradient(self, xp: Eager, x: TensorMeta, residuals: Sequence[Array], dy: Array) -> Array | None:
        """Computes the gradient by kernels that cannot be differentiated again, or returns None."""
        return None

    @property
    def is_composite(self) -> bool:
        """Whether a linear operation is run, and transposed, as its `factors`."""
        return False

    def factors(self, xp: Algebra, shape: Shape, like: Array, positions: Sequence[Array]) -> Sequence[Factor]:
        """Returns linear operations whose sequence equals this one, for an input of this shape."""
        return [(self, positions)]

    def transpose(self, shape: Shape, dtype: str) -> "Operation":
        """Returns the transpose of a linear operation whose first input has this shape and dtype."""
        raise NotImplementedError(f"poolkit's {self.name} is not linear")

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        """Computes the results with the array library's own operations, for exported programs."""
        raise NotImplementedError(
            f"poolkit's {self.name} cannot be exported, since the array library has no equivalent; "
            "call it outside the exported function"
        )

    def on_padded_copies(
        self, xp: Algebra, inputs: Arrays, apply: Callable[["Operation", Arrays], Arrays]
    ) -> Arrays:
        """Computes the results for an export, through an `apply` that knows no boundaries or broadcasting."""
        return apply(self, inputs)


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
    """Renumbers axes for an array that has gained a new first axis."""
    return tuple(axis + 1 for axis in axes)
