"""The Cholesky factors that have a form."""

from __future__ import annotations

from typing import NamedTuple

from lingraph.library_nodes import Potrf
from lingraph.library_nodes.banded import Pbtrf
from lingraph.library_nodes.terms.term import run
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.arithmetic import as_banded
from lingraph.transforms.graph.forms.banded import MOST_DIAGONALS, Banded, is_diagonal, is_zero
from lingraph.transforms.graph.forms.form import Dense, Form, unscaled
from lingraph.transforms.graph.forms.inversion import SILENT
from lingraph.transforms.graph.forms.kronecker import Kronecker, kronecker
from lingraph.transforms.graph.forms.ladder import Ladder, between
from lingraph.transforms.graph.forms.semiseparable import Semiseparable
from lingraph.transforms.graph.forms.sums import placed, thin_part, total


class Factor(NamedTuple):
    """L in A = L Lᴴ, from the lower triangle of A. The other fields are as those of an Inversion."""

    lower: Form
    rule: str = ""
    is_exact: bool = False


def factorise(form: Form, ladder: Ladder, policy: ErrorPolicy) -> Factor | None:
    """None if nothing is better than the dense factorisation."""
    inner, number = unscaled(form)
    if isinstance(inner, Kronecker) and inner.is_square:
        lower = kronecker(_any_way(x, ladder, SILENT).lower for x in inner.factors)
        return Factor(lower.scaled(number.map("sqrt")), "Kronecker factors")
    if (found := thin_part(form)) and is_diagonal(found[0]) and ladder.is_narrow(found[1].shape[-1], form):
        return Factor(Semiseparable.cholesky(found[0].diagonal(), found[1], found[2].T), "low-rank Cholesky")
    return (
        _by_blocks(form, ladder, policy, True)
        or _by_band(form, ladder, policy)
        or _by_blocks(form, ladder, policy, False)
    )


def _any_way(form: Form, ladder: Ladder, policy: ErrorPolicy) -> Factor:
    dense = Factor(Dense(run(policy(Potrf("potrf", clean=True)), form.dense())), is_exact=True)
    return factorise(form, ladder, policy) or dense


def _by_band(form: Form, ladder: Ladder, policy: ErrorPolicy) -> Factor | None:
    band = None if isinstance(form, Dense) else as_banded(form)
    if not band or not ladder.is_narrow(band.lower, form) or band.lower >= MOST_DIAGONALS:
        return None
    upper = run(policy(Pbtrf("pbtrf")), band.within(-band.lower, 0).flipped(True, True).packed())
    columns = ((k - band.lower, upper.sliced(-1, k, 1).conj()) for k in range(band.lower + 1))
    return Factor(Banded.of(form, columns), "band Cholesky", True)


def _by_blocks(form: Form, ladder: Ladder, policy: ErrorPolicy, are_apart: bool) -> Factor | None:
    """[P ·; C D] has the factor [L 0; C L⁻ᴴ M], where M is that of D - C P⁻¹ Cᴴ. With `are_apart`, C must be zero."""
    cuts = [pair for pair in ladder.cuts(form) if not are_apart or is_zero(form.block(between(*pair[::-1])))]
    if not cuts:
        return None
    first, second = cuts[0] if are_apart else max(cuts, key=lambda pair: ladder.size(pair[0].rows))
    below, rest = form.block(between(second, first)), form.block(second)
    if not (head := _any_way(form.block(first), ladder, policy)).is_exact or not (are_apart or head.rule):
        return None
    if not are_apart:
        solve = ladder.any_way(head.lower, SILENT).inverse
        below = Dense(solve.times(below.H.dense()).H)
        rest = Dense(rest.dense() - below.dense() @ below.dense().H)
    if not (tail := _any_way(rest, ladder, policy)).is_exact:
        return None
    blocks = (head.lower, first), (below, between(second, first)), (tail.lower, second)
    return Factor(total(placed(*block, form.rows, form.cols) for block in blocks), "diagonal blocks", True)
