"""Numbers mean what they do in NumPy and Python: rounding, integers, promotion and sizes."""

import operator

import dace
import numpy as np
import pytest
from helpers import dense, regular
from tracing import assert_same, check_each

import lingraph as lg

n, small = dace.symbol("n", dace.int64), dace.symbol("small", dace.int32)
TABLE, FACTORS = np.ones(3), [1.0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementwise_arithmetic_rounds_as_in_numpy(dtype):
    def f(a, b, c, m):
        return (
            *(a * b + c, a * b - b * a, c - a * a, np.sqrt(a**2 + b**2) / 3, (a * b + c)[:3], a[0] * b[0] + c[0]),
            lg.scan(lambda x, y: (x * y + 0.1,) * 2, a[0], b)[1],
            (a * b - c * c).max(),
            0.1 * (m @ np.eye(3, dtype=dtype)[::-1].copy()) - m,
        )

    args = *dense(3, 5000, dtype=dtype), regular(40, 3).astype(dtype)
    for got, expected in zip(lg.jit(f)(*args), f(*args), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_graphs_own_tasklets_round_as_in_numpy():
    @dace.program
    def f(a: dace.float64[n], b: dace.float64[n], y: dace.float64[n]):
        for i in dace.map[0:n]:
            with dace.tasklet:
                p << a[i]  # noqa: F821
                q << b[i]  # noqa: F821
                r = p * p - q * q  # noqa: F821
                r >> y[i]

    a, y = dense(100), np.ones(100)
    lg.compile(f, optimize=False)(a, a.copy(), y)
    assert not y.any()


def test_python_integers_are_exact_or_raise():
    operators = [
        getattr(operator, name) for name in ("add", "sub", "mul", "pow", "lshift", "rshift", "floordiv", "mod")
    ]
    operators += [lambda a, b: -a, lambda a, b: abs(a)]

    def choose(which, a, b, k=0):
        return k < len(operators) and lg.cond(
            which == k, lambda: operators[k](a, b), lambda: choose(which, a, b, k + 1)
        )

    f, top = lg.jit(choose), 2**63 - 1
    pairs = [
        (top, 0),
        (top, 1),
        (top - 1, 1),
        (-top, 1),
        (-top - 1, 1),
        (-top - 1, -1),
        (2**32, 2**31),
        (-(2**32), 2**31),
    ]
    pairs += [(10, 18), (10, 19), (10, 21), (-2, 63), (2, 63), (1, 62), (0, 5000), (1, 5000), (-7, 2), (7, -2), (3, 64)]
    for which, function in enumerate(operators):
        for a, b in pairs:
            try:
                expected = 2**64 if b > 10**4 and function in (operator.pow, operator.lshift) else function(a, b)
            except (ValueError, ZeroDivisionError):
                expected = None
            if isinstance(expected, int) and -top - 1 <= expected <= top:
                assert f(which, a, b) == expected, (which, a, b)
            else:
                with pytest.raises(ValueError, match=r"test_arithmetic\.py, line"):
                    f(which, a, b)


def test_python_numbers_raise_where_python_gives_no_real_number():
    f = lg.jit(lambda a, b, s, p: (a / b, s**0.5, p**s))
    assert f(1, 2, 4.0, -2.0) == (0.5, 2.0, 16.0)
    for args, message in (
        ((1, 0, 4.0, 1.0), "by zero"),
        ((1, 2, -4.0, 1.0), "complex"),
        ((1, 2, 0.5, -1.0), "complex"),
    ):
        with pytest.raises(ValueError, match=rf"test_arithmetic\.py, line.*{message}"):
            f(*args)
    assert lg.grad(lambda s: s**0.5)(4.0) == 0.25
    assert "arithmetic at" not in str(lg.jit(lambda s, k: s**2 + s**3.0 + 2.0**s + k / 2).to_sdfg(1.0, 1).to_json())


def test_clip_takes_python_integers_beyond_the_dtype():
    def f(a, b, low, high):
        return np.clip(a, low, high), np.clip(b, low, high)

    run, arrays = lg.jit(f), (np.array([0, 7, 255], "uint8"), np.array([0, 7, 2**64 - 1], "uint64"))
    for bounds in ((-5, 300), (1, 100)):
        assert_same(run(*arrays, *bounds), f(*arrays, *bounds))


def test_an_overflow_in_a_loop_says_where():
    with pytest.raises(ValueError, match=r"needs more than 64 bits at \w+ = 18$"):
        lg.jit(lambda k: lg.scan(lambda c, _: (c * k, None), 1, length=30)[0])(10)


@pytest.mark.parametrize(
    "f", [lambda x: np.zeros_like(x, shape=(2**40, 2**40)), lambda x: np.broadcast_to(x, (2**62, 2))]
)
def test_an_array_that_is_too_big_has_its_line(f):
    with pytest.raises(ValueError, match=rf"^test_arithmetic\.py, line {f.__code__.co_firstlineno}: "):
        lg.jit(f).to_sdfg(np.ones(2))


def test_a_python_integer_must_fit_the_array_it_is_written_to():
    def f(x, k):
        y = x.copy()
        y[0] = k
        return y

    x, run = np.zeros(2, "int8"), lg.jit(f)
    assert_same(run(x, -128), f(x, -128))
    with pytest.raises(ValueError, match="out of bounds"):
        run(x, 300)


def test_control_flow_keeps_python_numbers_and_take_counts_with_truths():
    functions = [
        lambda x, i, p: x * lg.cond(p, lambda: 1.0, lambda: 2.0),
        lambda x, i, p: i + lg.cond(p, lambda: 1, lambda: 2),
        lambda x, i, p: x * lg.scan(lambda c, _: (c * 0.5, None), 1.0, length=3)[0],
        lambda x, i, p: x / lg.while_loop(lambda k: k < 3, lambda k: k + 1, 0),
        lambda x, i, p: x * lg.scan(lambda c, y: (c + y, None), 0.0, x.astype(float))[0],
        lambda x, i, p: np.take(x, np.array([True, False, True])),
        lambda x, i, p: x.take(x > 0),
        lambda x, i, p: np.take(x, p),
        lambda x, i, p: divmod(i, 3),
    ]
    check_each(functions, dense(3, dtype="float32"), dense(3, dtype="int8"), True)
    with pytest.raises(IndexError, match="integer array"):
        lg.jit(lambda x: np.take_along_axis(x, np.ones(3, bool), 0))(dense(3))


def test_arithmetic_on_symbols_is_pythons():
    def f(x: dace.float64[n], y: dace.float64[8, n]):
        for i in range(n):
            y[0, i] = x[i] * (i / n)
            if i / n > 0.4:
                y[1, i] = 1
            y[2, i] = np.sin(i / n)
            y[3, i] = (i - 2) // n + (i - 2) % n
            y[4, i] = n**-1 + (i + 1) ** 0.5
            y[5, i] = max(i / (n + 12), 0.1)
        y[6] = (n + 1) / n

    program = dace.program(f)
    i = np.arange(4)
    expected = np.broadcast_arrays(
        (i + 1) * i / 4, i > 1, np.sin(i / 4), [1, 2, 0, 1], 0.25 + np.sqrt(i + 1), np.maximum(i / 16, 0.1), 1.25, 0
    )
    lg.compile(program.to_sdfg())(x=i + 1.0, y=(y := np.zeros((8, 4))))
    np.testing.assert_allclose(y, expected, rtol=1e-15)


def test_a_dace_programs_globals_stay_current(monkeypatch):
    @dace.program
    def inner(x: dace.float64[3]):
        return x * TABLE * FACTORS[0]

    @dace.program
    def outer(x: dace.float64[3]):
        return inner(x) + TABLE

    f, x = lg.compile(outer), dense(3)
    monkeypatch.setitem(globals(), "FACTORS", [1.0])
    for change in (
        lambda: monkeypatch.setitem(globals(), "TABLE", np.full(3, 2.0)),
        lambda: monkeypatch.setitem(globals(), "TABLE", np.full(3, 3.0)),
        lambda: TABLE.fill(4),
        lambda: FACTORS.__setitem__(0, 5.0),
    ):
        change()
        assert_same(f(x), x * TABLE * FACTORS[0] + TABLE)


def test_sizes_beyond_their_integers_are_refused():
    with pytest.raises(ValueError, match="too big"):
        lg.jit(lambda x: lg.scan(lambda c, _: (c + 1, c), x, length=2**62)[1].max())(np.ones(200))
    with pytest.raises(ValueError, match="64 bits"):
        lg.jit(lambda x: lg.scan(lambda c, _: (c + 1, None), x, length=2**64)[0])(np.ones(2))

    @dace.program
    def f(x: dace.float64[1]):
        a, b = np.full((n, n), x[0]), np.full((small, small), x[0])
        x[0] = np.sum(a) + np.sum(b)

    run, x = lg.compile(f, optimize=False), np.ones(1)
    with pytest.raises(MemoryError, match="temporary a"):
        run(x, n=2**32, small=1)
    with pytest.raises(ValueError, match="temporary b is too large for the int32 symbol small"):
        run(x, n=1, small=70_000)
    run(x, n=2, small=3)
    assert x[0] == 13
