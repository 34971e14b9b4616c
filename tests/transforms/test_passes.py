"""Each pass, on the printed graph. These need no compiler."""

import re
import textwrap

import numpy as np
import pytest

import lingraph as lg

la = np.linalg
A, B, XS = np.eye(50), np.ones(50), np.ones((9, 50))


def after(name, f, *args, **options):
    return lg.jit(f, **options).lower(*args).after(name)


def steps(text):
    """The operations but for views and literals. Each body that one is in adds a dot in front."""
    found = re.findall(r"^( +).*? = (\w+)\(", text, re.MULTILINE)
    return " ".join("." * (len(indent) // 4) + name for indent, name in found if name not in ("view", "literal"))


def test_a_graph_prints_with_its_names_types_attributes_and_bodies():
    def f(A, xs):
        return lg.scan(lambda c, x: (la.cholesky(A, upper=True) * x[1] + c, None), A, xs)[0]

    expected = """\
        function(%A: f64[50,50], %xs: f64[9,50]):
          %0 = scan(%A, %xs, %A) {length=9, carries=1, sliced=1} : f64[50,50]
            body(%1: f64[50,50], %2: f64[50], %3: f64[50,50]):
              %4 = cholesky(%3) {lower=False} : f64[50,50]
              %5 = view(%2) {strides=[], offset=1} : f64[]
              %6 = multiply(%4, %5) : f64[50,50]
              %7 = add(%6, %1) : f64[50,50]
              return %7
          return %0"""
    assert str(lg.jit(f).lower(A, XS)) == textwrap.dedent(expected)


def test_the_stages_follow_each_other():
    lowered = lg.jit(la.solve).lower(A, B)
    passes = "cse dce vectorize forms algebra licm scalarize drop_assumptions fuse parallelize cache_blocks plan"
    assert " ".join(lowered.passes) == passes
    assert [*map(lowered.before, lowered.passes)] == [str(lowered), *map(lowered.after, lowered.passes[:-1])]
    assert lg.jit(la.solve, optimize=False, check_assumptions=True).lower(A, B).passes == (
        "check_assumptions",
        "lower_derived",
    )
    with pytest.raises(ValueError, match="'merge_launches' is not one of the passes that run here: cse, dce"):
        lowered.after("merge_launches")


def two_carries(xs):
    return lg.scan(lambda c, x: ((c[0] + x, np.sin(c[1])), None), (xs[0], xs[1]), xs)[0][0]


def dependent_carries(xs):
    return lg.scan(lambda c, x: ((c[0] + c[1], np.sin(c[1])), None), (xs[0], xs[1]), xs)[0][0]


def solves_in_a_scan(A, xs):
    return lg.scan(lambda c, x: (la.solve(A, c + x), None), xs[0], xs)[0]


def factorises_in_a_while(A, b):
    return lg.while_loop(lambda c: c[0] < 1, lambda c: la.cholesky(np.exp(A)) @ c, b)


def assumes_twice(S, b):
    return la.solve(lg.assume(S, "spd"), b), la.slogdet(lg.assume(S, "spd"))[1]


SMALL = np.ones((99, 3, 3))
CASES = {
    "cse shares a factorisation": ("cse", lambda A, b: (la.solve(A, b), la.det(A)), (A, B), "getrf getrs lu_det"),
    "cse keeps other operands apart": ("cse", lambda A: (la.det(A), la.det(A.T)), (A,), "getrf lu_det getrf lu_det"),
    "cse keeps other settings apart": ("cse", lambda A: (A.sum(0), A.sum(1), A.sum(0)), (A,), "sum sum"),
    "cse drops a factor of one": ("cse", lambda b: np.exp(b * 1.0), (B,), "exp"),
    "cse keeps an added zero, for its sign": ("cse", lambda b: np.exp(b + 0.0), (B,), "add exp"),
    "dce drops a carry": ("dce", two_carries, (XS,), "scan .add"),
    "dce keeps a carry that another reads": ("dce", dependent_carries, (XS,), "scan .add .sin"),
    "algebra uses an assumption": (
        "algebra",
        lambda S, b: la.solve(lg.assume(S, "spd"), b),
        (A, B),
        "assume potrf potrs",
    ),
    "algebra assumes nothing": ("algebra", la.solve, (A, B), "getrf getrs"),
    "algebra finds a Gram matrix": ("algebra", lambda X: X.T @ X, (np.ones((500, 50)),), "syrk"),
    "licm moves a factorisation": ("licm", solves_in_a_scan, (A, XS), "getrf scan .add .getrs"),
    "licm keeps what may raise": ("licm", factorises_in_a_while, (A, B), "exp while .less .potrf .matmul"),
    "licm shares across assumptions": (
        "licm",
        assumes_twice,
        (A, B),
        "assume potrf potrs iota add cast lu_slogdet multiply",
    ),
    "assumptions are dropped": ("drop_assumptions", lambda S: np.exp(lg.assume(S, "spd")), (A,), "exp"),
    "fuse joins a reduction": ("fuse", lambda A, b: (np.exp(A - b) ** 2).sum(1), (A, B), "map_reduce"),
    "fuse keeps a smaller operand apart": ("fuse", lambda A, b: A * np.exp(b), (A, B), "exp multiply"),
    "fuse joins small matrices": ("fuse", lambda A: la.solve(A @ A, A), (SMALL,), "fused"),
    "fuse leaves one large matrix": ("fuse", lambda A, C: la.solve(A @ C, A), (A, A), "matmul getrf getrs"),
}


@pytest.mark.parametrize("title", CASES)
def test_a_pass(title):
    name, f, args, expected = CASES[title]
    assert steps(after(name, f, *args)) == expected


def test_passes_that_options_turn_on():
    def f(A, b):
        return np.exp(la.solve(lg.assume(A, "lower"), b))

    assert "promise(" in after("check_assumptions", f, A, B, check_assumptions=True)
    assert steps(after("lower_derived", la.solve, A, B, optimize=False)) == "solve"
    assert "svd(" in after("lower_derived", la.pinv, A, optimize=False)
    assert "kernel=tiles" in after("plan", la.inv, SMALL)


def test_launches_are_merged_for_the_gpu():
    def twice(A, b):
        return la.solve(A, np.exp(la.solve(A, b)))

    assert steps(after("merge_launches", twice, A[:3, :3], B[:3], target="cuda")) == "scan .getrf .getrs .exp .getrs"
    assert steps(after("merge_launches", twice, A, B, target="cuda")) == "getrf getrs exp getrs"
    assert steps(after("merge_launches", la.solve, A, B, target="cuda")) == "solve"


def test_explain_describes_the_graph_that_is_compiled():
    checked = lg.jit(lambda S, b: la.solve(lg.assume(S, "spd"), b), check_assumptions=True).explain(A, B)
    assert checked.flops > 2 * 50**3 / 3 == pytest.approx(sum(x.flops for x in checked.plan.rows if "potrf" in x.name))
    twice = lg.jit(assumes_twice).explain(A, B)
    assert sum("potrf(" in row[0] for row in twice.after.rows) == 1
    assert {x.configuration for x in twice.plan.rows if x.name.startswith("potr")} <= {"blocked", "library"}


def test_arrays_keep_the_names_of_the_parameters():
    def f(weights, params, new, SIGMA, σ, *rest, _in):  # noqa: PLC2401
        return weights * params["w"][0] * new * SIGMA * σ * rest[0] * _in + np.arange(50.0)

    args = B, {"w": [B], "a b": 1}, 2.0, 3.0, 4.0, 5.0
    sdfg = lg.jit(f).to_sdfg(*args, _in=6.0)
    assert sdfg.arg_names == [
        "weights",
        "params_w_0",
        "params_a_b",
        "arg_new",
        "arg_SIGMA",
        "arg5",
        "arg5_6",
        "arg_in",
        "constant0",
    ]
    assert lg.grad(lambda weights: weights.sum()).lower(B).names == ["weights"]


def test_the_kernels_flags_are_labelled():
    assert "/*upper=*/lg::Flag<false>{}, /*clean=*/lg::Flag<true>{}" in lg.source(lg.jit(la.cholesky).to_sdfg(A))
