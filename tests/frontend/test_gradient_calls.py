"""`grad` and its kin: control flow, composition, what is stored, and what is refused."""

import dace
import numpy as np
import pytest
from differences import check_gradients
from helpers import assert_close, dense, regular, spd, thorough
from tracing import assert_same

import lingraph as lg

la = np.linalg


def kinds(function, *args, **options):
    graph = lg.jit(function, **options).to_sdfg(*args)
    return [type(node).__name__ for node, _ in graph.all_nodes_recursive() if isinstance(node, dace.nodes.LibraryNode)]


def temporaries(function, *args):
    graph = lg.jit(function).to_sdfg(*args)
    arrays = (array for _, _, array in graph.arrays_recursive() if array.transient and type(array) is dace.data.Array)
    return sum(array.total_size for array in arrays)


def recurrence(a, xs, reverse=False):
    def step(carry, x):
        u, v, i = carry
        return (np.tanh(la.solve(a, u + x)), u * v + xs[i % 2], i + 1), (u * x, x, v.sum())

    (u, _, _), ys = lg.scan(step, (np.ones(3), a[0], 0), xs, reverse=reverse)
    return u, ys


def delayed(a, xs):
    """What varies reaches the third carry only after two trips, and the result only from there."""
    return lg.scan(lambda c, x: ((a[0] * x, np.sin(c[0]), c[1] * c[2] + 1), None), (np.ones(3),) * 3, xs)[0][2]


def nested(a, xs):
    def outer(u, x):
        return lg.scan(lambda u, row: (np.cos(u * row + x), u), u, a)

    return lg.scan(outer, xs[0], xs)


def branching(a, xs):
    def step(u, x):
        return lg.cond(x[0] > 0, lambda: np.sqrt(x[0]) * la.solve(a, u), lambda: np.log(-x[0]) * x + u), u

    return lg.scan(step, a[1], xs)


def newton(a, xs):
    target = (a * a).sum(0) + xs[0] ** 2
    return lg.while_loop(lambda r: abs(r * r - target).max() > 1e-3, lambda r: (r + target / r) / 2, np.ones(3))


LOOPS = [
    recurrence,
    lambda a, xs: recurrence(a, xs, reverse=True),
    delayed,
    nested,
    branching,
    newton,
    lambda a, xs: lg.scan(lambda u, x: (newton(a, (u + x)[None]), u), xs[0], xs),
    lambda a, xs: (lg.while_loop(lambda u: u[0] > 99, np.sin, xs[0]), recurrence(a, xs[:2])[0], nested(a, xs[:1])),
]


@pytest.mark.parametrize("options", [{}, thorough({"checkpoint": True}), thorough({"optimize": False})], ids=str)
def test_loops_and_branches(options):
    check_gradients(LOOPS, regular(3), dense(11, 3), **options)


@pytest.mark.thorough
@pytest.mark.parametrize("checkpoint", [False, True])
def test_second_derivatives_of_loops(checkpoint):
    functions = [newton, delayed] if checkpoint else [recurrence, branching, newton]
    check_gradients(functions, regular(3), dense(5, 3), order=2, checkpoint=checkpoint)


def test_a_while_loop_has_no_limit_on_its_trips():
    both = lg.value_and_grad(
        lambda x, n: lg.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]
    )
    for n in (0, 1, 3_000_000):
        np.testing.assert_allclose(both(x := 1 + 1e-7, n), (x**n, n * x ** (n - 1)), rtol=1e-8)


def test_vmap_on_either_side():
    a, xs = regular(4, 3), dense(4, 6, 3)
    for f in (branching, newton):

        def loss(a, xs, f=f):
            return np.sum((f(a, xs)[0] if f is branching else f(a, xs)) ** 2)

        one = lg.grad(loss, (0, 1))
        expected = tuple(map(np.stack, zip(*map(one, a, xs), strict=True)))
        outside, inside = lg.vmap(one), lg.grad(lambda a, xs: lg.vmap(loss)(a, xs).sum(), (0, 1))
        assert_same(lg.jit(lambda a, xs, both=(outside, inside): [g(a, xs) for g in both])(a, xs), [expected] * 2)


def test_vmap_over_the_gradients_of_gathers_and_products():
    def f(x, i, w):
        return (x[i] ** 2).sum() + x.prod() + (w @ x).max()

    x, i, w = dense(5, 4), np.array([[0, 0, 3]] * 5), dense(2, 4)
    assert_close(lg.vmap(lg.grad(f), (0, 0, None))(x, i, w), [lg.grad(f)(*pair, w) for pair in zip(x, i, strict=True)])


def test_a_tape_holds_only_what_is_needed():
    a, xs = regular(30), dense(1000, 30)

    def linear(xs, a):
        return lg.scan(lambda u, x: (la.solve(a, u + x), None), xs[0], xs)[0].sum()

    assert temporaries(lg.grad(linear), xs, a) < 1.1 * xs.size
    assert temporaries(lg.grad(linear, 1), xs, a) < 1.2 * xs.size


def test_checkpoints_take_the_square_root_of_the_memory():
    def f(u):
        return lg.scan(lambda u, _: (np.sin(u), None), u, length=10_000)[0].sum()

    assert temporaries(lg.grad(f), dense(50)) >= 10_000 * 50
    assert temporaries(lg.grad(f, checkpoint=True), dense(50)) < 2.2 * 100 * 50


@pytest.mark.parametrize("optimize", [True, False])
def test_the_forward_factorisation_serves_the_backward_pass(optimize):
    a, b = regular(50), dense(50)
    found = kinds(lg.value_and_grad(lambda a, b: (la.solve(a, b) ** 2).sum(), (0, 1)), a, b, optimize=optimize)
    assert [found.count(kind) for kind in ("Getrf", "Getrs", "Getri", "Trsm", "Solve")] == [1, 2, 0, 0, 0]
    f = lg.value_and_grad(lambda s, b: lg.linalg.cho_solve(lg.linalg.cho_factor(s), b).sum())
    found = kinds(f, spd(50), b, optimize=optimize)
    assert [found.count(kind) for kind in ("Potrf", "Potrs", "Trsm")] == [1, 2, 0]


def test_a_broadcast_matrix_gets_no_gradient_for_each_entry():
    xs = dense(500, 40, 1)
    assert temporaries(lg.grad(lambda a, xs: np.sin(a @ xs + la.solve(a, xs)).sum()), regular(40), xs) < 10 * xs.size


def test_containers_keywords_and_auxiliary_results():
    def f(scale, p, *, shift):
        return (scale * p["x"] ** 2).sum() + p["y"][0] * shift, {"top": p["x"].argmax(), "label": 3}

    x = dense(4)
    (value, aux), gradients = lg.value_and_grad(f, (1, -2), has_aux=True)(2.0, {"x": x, "y": [1.0, 5.0]}, shift=3)
    assert_same((value, aux), (2 * x @ x + 3, {"top": x.argmax(), "label": 3}))
    assert_same(gradients, ({"x": 4 * x, "y": [3.0, 0.0]}, x @ x))
    assert_same(lg.grad(f, has_aux=True)(2.0, {"x": x, "y": [1.0]}, shift=3), (x @ x, aux))


def test_a_closure_is_a_constant_of_the_inner_gradient_only():
    assert lg.grad(lambda x: x * lg.grad(lambda y: x * y * y)(x))(3.0) == 54
    assert lg.grad(lambda x: lg.grad(lambda y: x + y)(x) * x)(3.0) == 1
    assert lg.grad(lg.grad(lg.grad(np.sin)))(0.0) == -1


def test_vjp_outside_and_inside_a_trace():
    a, x, w = dense(3, 4), dense(4), dense(3)
    scale = np.ones(3)
    result, pull = lg.vjp(lambda a, x: (scale * (a @ x), x > 0), a, x)
    expected = np.outer(w, x), w @ a
    assert_same(result, (a @ x, x > 0))
    a[...] = scale[...] = 0  # it has its own copy, and of what the function reads around it
    assert_same(pull((w, None)), expected)
    with pytest.raises(lg.GradientError, match="doesn't fit"):
        pull((x, None))

    def twice(a, xs):
        y, pull = lg.vjp(lambda a: recurrence(a, xs)[0], a)
        return y, pull(y)

    graph = lg.jit(twice).to_sdfg(regular(3), dense(9, 3))
    assert sum(isinstance(block, dace.sdfg.state.LoopRegion) for block in graph.all_control_flow_blocks()) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lg.grad(lambda x, n: x * n, 1)(1.0, 2), "argument 1 holds int64"),
        (lambda: lg.grad(np.sin)(dense(3)), r"sin returns <traced float64\[3\]>; sum it"),
        (lambda: lg.grad(lambda x: x * 1j)(1.0), "real floating-point number.*complex128"),
        (lambda: lg.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: lg.grad(lambda x: x > 0)(1.0), "bool"),
        (lambda: lg.grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: lg.grad(np.sin, 1)(1.0), "argnums=1"),
        (lambda: lg.grad(np.add, (0, 0))(1.0, 1.0), "distinct"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lg.GradientError, match=message):
        call()


def test_a_singular_matrix_raises_even_if_only_the_gradient_needs_it():
    for f in (lambda a, b: la.solve(a, b).sum(), lambda a, b: la.slogdet(a * b)[1]):
        with pytest.raises(lg.SingularMatrixError, match=r"test_gradient_calls\.py, line"):
            lg.grad(f, 1)(np.ones((2, 2)), np.ones(2))


def test_other_arguments_need_not_be_traced():
    def f(x, count, function, mode):
        return sum(function(x) for _ in range(count)) * {"double": 2}[mode]

    assert [lg.grad(f)(0.0, count, np.sin, mode="double") for count in (2, 3)] == [4, 6]
    assert np.isnan(lg.grad(lg.jit(lambda s: la.cholesky(s).sum(), on_failure="nan"))(-np.eye(2))).all()


def test_check_grad_at_the_limits_of_differences():
    def f(x, tiny, shift, s):
        return ((x - 1) ** 3).sum(), np.exp(tiny), lg.logsumexp(x * s[0] + shift) - shift, la.cholesky(s)

    args = np.ones(3), np.full(2, 1e-9), 0.5, spd(3)
    assert lg.check_grad(f, *args, argnums=range(4), hermitian=True) < 1e-5
    with pytest.raises(AssertionError, match="pass hermitian=True"):
        lg.check_grad(la.cholesky, spd(3))


def test_check_grad():
    a, x = regular(3, dtype="complex64"), dense(3)
    assert 0 < lg.check_grad(lambda a, p: (la.solve(a, p["x"]), p["x"] > 0), a, {"x": x}, argnums=(0, 1)) < 1e-7
    with pytest.raises(AssertionError, match=r"argument 1.*central differences"):
        lg.check_grad(lambda a, x: x * lg.stop_gradient(x), a, x, argnums=1)


def test_vjp_keeps_the_options_of_a_jitted_function():
    inverse, pullback = lg.vjp(lg.jit(np.linalg.inv, on_failure="nan"), np.ones((2, 2)))
    assert np.isnan([inverse, *pullback(np.ones((2, 2)))]).all()
