"""Arithmetic that users write over the names of their columns: rewards, limits, measures and row filters."""

import ast
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from simpleeval import SimpleEval
from torch import Tensor

from lit_qd.errors import InputError

Values = Callable[[str, int], Tensor]  # From a name and a shift in steps, which is 1 inside next() and −1 in prev().

LONGEST = 2000  # Characters.
_SHIFTS = {"next": 1, "prev": -1}
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int | None]] = {  # With their arguments; None is two or more.
    **{name: (getattr(torch, name), 1) for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh", "sign")},
    "min": (lambda *values: reduce(torch.minimum, values), None),
    "max": (lambda *values: reduce(torch.maximum, values), None),
    "clip": (lambda value, low, high: torch.minimum(torch.maximum(value, low), high), 3),
    "where": (lambda condition, chosen, other: torch.where(condition != 0, chosen, other), 3),
}


def _numeric(test: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Truth is 1 or 0, so that it can be added and negated."""
    return lambda *values: test(*values).to(reduce(torch.promote_types, [value.dtype for value in values]))


_OPERATORS: dict[type, Callable[..., Tensor]] = {
    **{ast.Add: torch.add, ast.Sub: torch.sub, ast.Mult: torch.mul, ast.Div: torch.div, ast.Pow: torch.pow},
    **{ast.Mod: torch.remainder, ast.USub: torch.neg, ast.UAdd: torch.positive, ast.Not: _numeric(torch.logical_not)},
    **{ast.Lt: _numeric(torch.lt), ast.LtE: _numeric(torch.le), ast.Gt: _numeric(torch.gt)},
    **{ast.GtE: _numeric(torch.ge), ast.Eq: _numeric(torch.eq), ast.NotEq: _numeric(torch.ne)},
    **{ast.And: _numeric(torch.logical_and), ast.Or: _numeric(torch.logical_or)},
}


class Formula:
    """An expression such as `-(next(temp) - setpoint)**2 - 0.02*abs(valve - prev(valve))`, run on tensors.

    A name that is no identifier goes between backticks. `role` says in errors what the formula is for.

    Attributes:
        references: Each name that it reads, with its shift in steps.
    """

    def __init__(self, text: str, role: str) -> None:
        self.text, self.role = text, role
        self._leaves: list[tuple[str, int] | float | str] = []
        self._quoted = re.findall(r"`([^`]*)`", text)
        numbers = iter(range(len(self._quoted)))
        if len(text) > LONGEST:
            raise self._refusal(f"has over {LONGEST} characters; shorten it")
        try:
            source = re.sub(r"`[^`]*`", lambda _: f"__{next(numbers)}", " ".join(text.splitlines()).strip())
            self._parsed = ast.parse(source, mode="eval").body
            self._tree = self._rewritten(self._parsed, 0)
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("is not arithmetic; put names with spaces or brackets between backticks") from None
        self.references = [leaf for leaf in self._leaves if isinstance(leaf, tuple)]
        if not self.references:
            raise self._refusal("names no column; write it over the observations and actions")

    def __call__(self, values: Values, text_code: Callable[[str], float] | None = None) -> Tensor:
        """`text_code` gives the number that stands for a quoted word, where the columns hold such numbers."""
        read = {reference: values(*reference) for reference in self.references}
        like = read[self.references[0]]

        def leaf(node: ast.Name) -> Tensor:
            held = self._leaves[int(node.id)]
            if isinstance(held, str):
                if text_code is None:
                    raise self._refusal(f"holds the text {held!r}; use numbers and names")
                held = text_code(held)
            return read[held] if isinstance(held, tuple) else like.new_full((), held)

        functions = {name: function for name, (function, _) in _FUNCTIONS.items()}
        return SimpleEval(_OPERATORS, functions, leaf).eval(self.text, self._tree)

    def excess(self) -> "Formula":
        """For an inequality such as `18 <= temp <= 22.5`: by how much it is broken, which is negative if it holds."""
        node = self._parsed
        if not isinstance(node, ast.Compare) or not all(
            type(op) in (ast.Lt, ast.LtE, ast.Gt, ast.GtE) for op in node.ops
        ):
            raise self._refusal("is not an inequality; write one such as temp <= 22.5")
        gaps = []
        for sides, op in zip(pairwise([node.left, *node.comparators]), node.ops):
            smaller, larger = sides if isinstance(op, ast.Lt | ast.LtE) else reversed(sides)
            gaps.append(f"({ast.unparse(smaller)}) - ({ast.unparse(larger)})")
        text = gaps[0] if len(gaps) == 1 else f"max({', '.join(gaps)})"
        return Formula(re.sub(r"\b__(\d+)\b", lambda match: f"`{self._name(match[0])}`", text), self.role)

    def _rewritten(self, node: ast.expr, shift: int) -> ast.expr:
        """The same arithmetic over numbered leaves. Chains become pairs, since a tensor has no single truth value."""

        def inner(part: ast.expr) -> ast.expr:
            return self._rewritten(part, shift)

        def joined(op: Any, parts: list[ast.expr]) -> ast.expr:
            return reduce(lambda left, right: ast.BinOp(left, op, right), parts)

        match node:
            case ast.Constant(value=int() | float() as number):
                return self._leaf(float(number))
            case ast.Constant(value=str() as word):
                return self._leaf(word)
            case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", name := ast.unparse(node)):
                return self._leaf((self._name(name), shift))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return ast.UnaryOp(op, inner(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return ast.BinOp(inner(left), op, inner(right))
            case ast.BinOp(op=ast.BitXor()):
                raise self._refusal("uses ^; write ** for a power")
            case ast.BoolOp(op, parts):
                return joined(op, [inner(part) for part in parts])
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                sides = pairwise(inner(part) for part in (left, *rights))
                return joined(ast.And(), [joined(op, list(pair)) for op, pair in zip(ops, sides)])
            case ast.Call(ast.Name(name), [argument], []) if name in _SHIFTS:
                return self._rewritten(argument, shift + _SHIFTS[name])
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                wanted = _FUNCTIONS[name][1]
                if len(arguments) != (wanted or max(2, len(arguments))):
                    raise self._refusal(f"gives {name} {len(arguments)} arguments; give it {wanted or 'two or more'}")
                return ast.Call(node.func, [inner(argument) for argument in arguments], [])
        raise self._refusal(
            f"holds {ast.unparse(node)[:60]!r}; use numbers, names, + - * / % **, comparisons, and, or, not, and the "
            f"functions {', '.join([*_SHIFTS, *_FUNCTIONS])}"
        )

    def _name(self, identifier: str) -> str:
        return {f"__{index}": name for index, name in enumerate(self._quoted)}.get(identifier, identifier)

    def _leaf(self, held: tuple[str, int] | float | str) -> ast.Name:
        if held not in self._leaves:
            self._leaves.append(held)
        return ast.Name(str(self._leaves.index(held)))

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"The formula for {self.role}, {self.text[:200]!r}, {reason}.")
