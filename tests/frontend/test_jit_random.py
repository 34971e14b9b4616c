"""Random programs with views, writes, loops and solves agree with NumPy."""

import random

import numpy as np
import pytest
from helpers import dense, thorough
from tracing import check

import lingraph as lg


def pick_slice(rng, size):
    return rng.choice(
        [slice(None), slice(None, None, -1), slice(1, None), slice(None, None, 2), slice(size // 2, None, -1)]
    )


def program(seed, length=22):
    """The choices depend on the seed alone, so each run makes the same program."""

    def run(*arguments):
        rng = random.Random(seed)
        pool = [a.copy() for a in arguments]
        size = arguments[0].shape[-1]
        for _ in range(length):
            a, b, c = (rng.choice(pool) for _ in range(3))
            key = tuple(pick_slice(rng, size) for _ in range(2))
            match rng.randrange(12):
                case 0:
                    pool.append(np.tanh(a * b - c))
                case 1:
                    pool.append(np.tanh(a @ b / size))
                case 2:
                    pool.append(rng.choice([a.mT, a[..., ::-1], a[..., ::-1, :].mT]))
                case 3:
                    pool.append(a - b.mean(rng.choice([-1, -2]), keepdims=True))
                case 4:
                    a[(..., *key)] = b[(..., *key)] * 0.5
                case 5:
                    a -= np.tanh(b.mT)
                case 6:
                    pool.append(np.linalg.solve(np.tanh(a) / size + 2 * np.eye(size), b))
                case 7:
                    pool.append(np.concatenate([a[..., 1:], b[..., :1]], -1))
                case 8:
                    pool.append(np.maximum(a, np.triu(b).max(-1)[..., None]))
                case 9:
                    pool.extend(
                        x.copy()
                        for x in lg.scan(lambda s, _, c=c: ((np.tanh(s[1] + c), s[0].mT), None), (a, b), length=3)[0]
                    )
                case 10:
                    pool.append(lg.cond(a.sum() > b.sum() + 0.123, lambda x: x.cumsum(-1) / size, lambda x: -x.mT, c))
                case 11:
                    pool.append(a[..., rng.sample(range(size), size), :])
        return pool[-3:], rng.sample(pool, 3)

    return run


@pytest.mark.parametrize("seed", [*range(3), *map(thorough, range(3, 8))])
def test_a_random_program(seed):
    shape = [(3, 3), (11, 2, 2), (50, 50), (2, 17, 17)][seed % 4]
    check(program(seed), dense(*shape), dense(*shape, seed=1), optimize=seed != 7)
