"""Reads the rules that a user writes. The text is parsed, and never run."""

import ast
import re
from collections import Counter
from typing import NamedTuple

from lgan.errors import InputError

LONGEST = 2_000
RELATIONS = {ast.Eq: "=", ast.GtE: ">=", ast.Gt: ">", ast.LtE: ">=", ast.Lt: ">"}
FORMS = '"leave >= admit", "total = net + tax", "city -> country", or "not leave, admit"'
CONSTANT = ""


class Stated(NamedTuple):
    """`relation` is "=", ">=", ">", "->" for a lookup of the last name, or "not" for no rule."""

    text: str
    relation: str
    names: list[str]
    weights: list[float]
    constant: float = 0.0


def parse(text: object, names: list[str]) -> Stated:
    """One rule about the columns with these names, which may be in backquotes."""
    if not isinstance(text, str) or len(text) > LONGEST:
        raise InputError(f"A rule is a short text, such as {FORMS}, but got {text!r:.60}.")
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`({any_name})`|(?<![\w.])(?![\d.]+(?![\w.]))({any_name})(?!\w)"
    named = [quoted or bare for quoted, bare in re.findall(pattern, text)]
    plain = re.sub(pattern, lambda found: f"_{names.index(found[1] or found[2])}", text).strip()
    if plain.startswith("not ") and named:
        return Stated(text, "not", named, [])
    if unknown := re.search(r"(?<![\w.])(?!_\d+\b)[^\W\d]\w*", plain.removeprefix("not ")):
        raise InputError(f"The rule {text!r} names {unknown[0]!r}, which is no modelled column.")
    if re.fullmatch(r"_\d+(\s*,\s*_\d+)?\s*->\s*_\d+", plain) and len(set(named)) == len(named):
        return Stated(text, "->", named, [])
    try:
        tree = ast.parse(re.sub(r"(?<![<>=!])=(?!=)", "==", plain), mode="eval").body
        if not isinstance(tree, ast.Compare):
            raise ValueError
        (operator,), (right,) = tree.ops, tree.comparators
        sign = -1 if isinstance(operator, ast.Lt | ast.LtE) else 1
        terms = _terms(tree.left, sign)
        terms.update(_terms(right, -sign))
        constant = terms.pop(CONSTANT, 0)
        used = {names[int(name[1:])]: float(weight) for name, weight in terms.items() if weight}
        if len(used) < 1 + isinstance(operator, ast.Eq):
            raise ValueError
        return Stated(text, RELATIONS[type(operator)], [*used], [*used.values()], constant)
    except (SyntaxError, ValueError, LookupError, RecursionError, OverflowError):
        raise InputError(f"The rule {text!r} can't be read. Rules look like {FORMS}.") from None


def _terms(node: ast.expr, weight: float) -> Counter[str]:
    match node:
        case ast.Name(name):
            return Counter({name: weight})
        case ast.Constant(int() | float() as number):
            return Counter({CONSTANT: weight * number})
        case ast.UnaryOp(ast.USub(), operand):
            return _terms(operand, -weight)
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            terms = _terms(left, weight)
            terms.update(_terms(right, weight if isinstance(operator, ast.Add) else -weight))
            return terms
        case ast.BinOp(ast.Constant(int() | float() as factor), ast.Mult(), other):
            return _terms(other, weight * factor)
        case ast.BinOp(other, ast.Mult(), ast.Constant(int() | float() as factor)):
            return _terms(other, weight * factor)
    raise ValueError
