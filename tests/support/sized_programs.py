"""Programs of a table X with three columns and a vector y, whose number of rows varies."""

import math

import numpy as np


def ewma(X, y):
    level, levels = 0.0, []
    for value in y:
        level = 0.9 * level + 0.1 * value
        levels.append(level)
    return np.array(levels), len(levels), sum(levels)


def smoother(X, y):
    states = [X[0]]
    for t in range(1, len(X)):
        states.append(0.5 * states[-1] + X[t] * y[t - 1])
    out = np.empty_like(X)
    for t in reversed(range(len(states))):
        out[t] = states[t] - states[0]
    return out, np.vstack(states[::-1]), states[-1], states


def backwards(X, y):
    states, gains = [X[0]], []
    for row in X[1:]:
        states.append(0.5 * states[-1] + row)
        gains.append(row.sum())
    last, smoothed = states[-1], list(states)
    for k in range(len(gains) - 1, -1, -1):
        smoothed[k] = states[k] + gains[k] * (smoothed[k + 1] - last)
    return np.array(smoothed), np.array(states)


def pairs(X, y):
    found = [(row.sum(), value) for row, value in zip(X, y, strict=True)]
    return np.array(found), found, [a * b for a, b in found]


def stencil(X, y):
    u = y.copy()
    for _ in range(20):
        u[1:-1] = (u[2:] + u[:-2]) / 2
    return u


def rows_one_by_one(X, y):
    out = np.zeros((X.shape[0], 2))
    for i, row in enumerate(X):
        out[i] = row @ row, y[i] / (i + 1)
    return out


def expanding(X, y):
    means = np.zeros(len(y))
    for i in range(len(y)):
        means[i] = y[: i + 1].mean() + y[max(i - 2, 0) : i].sum() + X[i:, 0] @ y[i:] + y[i - 3 : i].sum()
    return means


def in_blocks(X, y):
    total = np.zeros(3)
    for start in range(0, len(X), 4):
        block = X[start : start + 4]
        total += block.T @ y[start : min(start + 4, len(y))] / len(block)
    return total


def split(X, y):
    cut = int(0.8 * len(X))
    return X[:cut].sum(0), y[cut:], X[:cut].T @ y[:cut]


def flat(X, y):
    n, d = X.shape
    return X.reshape(-1), X.reshape(d, n), X.T.reshape(n * d, 1), X.reshape(np.prod(X.shape)), y.reshape(n, -1, 1)


#: One trace serves all sizes from a few rows on.
SYMBOLIC = [
    lambda X, y: (X * y[:, None]).sum(0) / len(y),
    lambda X, y: (y[1:] - y[:-1], y[::2], y[::-1], y[-3:], y[-2::-2], y[: len(y) // 2], X[-1], X[1:3, 1:], X[[0, -1]]),
    lambda X, y: (np.ones(len(y)), np.eye(len(y)) @ X, np.arange(len(y)), np.arange(len(y), 1, -2), np.zeros(X.shape)),
    lambda X, y: (np.linspace(0, 1, len(y)), np.full((2, y.size), y.sum()), np.tri(len(y), 3), np.diag(y)[:, 0]),
    lambda X, y: (math.sqrt(len(y)), len(y) / 2, len(y) ** 2 % 7, -(-len(y) // 4), min(len(y), 2), X.shape),
    lambda X, y: (y.max(), X.argmin(0), y.std(ddof=1), X.mean(1), np.cumsum(y), np.cumprod(y), np.median(y)),
    lambda X, y: (np.c_[X, y], np.r_[0, y], np.vstack([X, X]), np.stack([y, y]), np.concatenate(X), np.tile(y, 2)),
    lambda X, y: (np.einsum("ni,n,nj->ij", X, y, X), np.outer(y, X[0]), np.dot(y, X), np.kron(y, y[:2])),
    lambda X, y: (np.roll(y, 2), np.pad(y, 2, "reflect"), np.sort(y), np.interp(y, np.sort(y), y), np.repeat(y, 2)),
    lambda X, y: np.lib.stride_tricks.sliding_window_view(y, 3).sum(1),
    lambda X, y: (np.array_split(X, 4), np.insert(y, 1, 7), np.outer(y, y)[np.diag_indices_from(np.outer(y, y))]),
    backwards,
    ewma,
    smoother,
    pairs,
    stencil,
    rows_one_by_one,
    expanding,
    in_blocks,
    split,
    flat,
]


def through_a_view(X, y):
    flat = (X := X.copy())[:, :2].reshape(-1)
    flat *= 10
    return X


def matched(X, y):
    match len(y):
        case int(count):
            return count * (len(y) is len(X))
    return -1


def caught(X, y):
    try:
        return y[6]
    except IndexError:
        return -1.0


#: Python needs a size itself, or something that follows from it.
CURIOUS = [
    lambda X, y: y * {0: 1, 1: 2, 2: 3}[len(y) % 3],
    lambda X, y: y[::2] + y[1::2] if len(y) % 2 == 0 else y,
    lambda X, y: np.array([0.5] * len(y)) + y,
    lambda X, y: y * len(str(X.shape)) * len(f"{len(y)}"),
    lambda X, y: y * np.hanning(len(y)),
    lambda X, y: y * isinstance(len(y), int) * (type(X.shape[0]) is int) * (X.shape == (5, 3)),
    lambda X, y: np.squeeze(X).ndim + (len(y) in (2, 7)) + [*range(20)][len(y)],
    lambda X, y: y + np.ones(1 if len(y) > 3 else len(y)),
    lambda X, y: X[:1] + X[:, :1] + y[-1:, None] if y.size else X,
    lambda X, y: np.fft.rfft(np.r_[y, 1]),
    lambda X, y: ((len(y) + 1) ** -1, 2 ** (len(y) * 20) / 1e30, abs(len(y) - 6), (len(y) * 10**6) ** 4 / 1e9),
    through_a_view,
    matched,
    caught,
    lambda X, y: np.array_split(y, 3)[0] * len(y).bit_length(),
]


def clipping(X, y):
    for _ in range(30):
        y = y[abs(y - y.sum() / max(len(y), 1)) < 0.6]
    return y


def thinning(X, y):
    while len(y) > 2:
        keep = y > y.min()
        X, y = X[keep], y[keep]
    return X, y.sum()


def trimming(X, y):
    while len(y) > 2 and abs(y).max() > 0.5:
        y = np.delete(y, abs(y).argmax())
    return y


def filtered_or_not(X, y):
    if y.sum() > 0:
        X = X[y > 0]
    return X.sum(0), len(X), X


def by_group(X, y):
    labels, sums = np.floor(y * 3), []
    for label in np.unique(labels):
        rows = labels == label
        sums.append(np.column_stack([np.ones(rows.sum()), X[rows]]).T @ y[rows])
    return np.array(sums).reshape(-1, 4)


def until_small(X, y):
    error, history = 1 + (y**2).sum(), []
    while error > 0.1:
        error = error / 2
        history.append(error * len(history))
    return history, np.max(history), history[-1], len(history)


def until_settled(X, y):
    roots = [1.0, 2 + abs(y).sum()]
    while abs(roots[-1] - roots[-2]) > 1e-9 and len(roots) < 50:
        roots.append(math.sqrt(roots[-1]))
    return [0.0] + roots[1:]  # noqa: RUF005


def records(X, y):
    best = []
    for row, value in zip(X, y, strict=True):
        if not best or value > best[-1][0]:
            best.append((value, row))
    return best, np.array([row for _, row in best]).sum(), isinstance(best, list)


def until_large(X, y):
    path = [np.zeros(3)]
    for row in X:
        path.append(path[-1] + row)
        if abs(path[-1]).max() > 1:
            break
    return np.stack(path)


def peaks(X, y):
    found, others = [], []
    for i in range(1, len(y) - 1):
        if y[i] > y[i - 1] and y[i] > y[i + 1]:
            found.append((i, y[i]))
        elif y[i] > 0:
            others += [y[i], -y[i]]
    return found, np.array(found).sum(), np.array(others), len(found), 1.0 if others else 2.0


def below_the_diagonal(X, y):
    products = []
    for i in range(len(y)):
        for j in range(i):
            products.append(y[i] * y[j])
    return np.array(products)


def extended(X, y):
    found = same = [1.0]
    found += [a * b for row in X if row[0] > 0 for a in row for b in (1, 2) if a < b]
    found.extend([value for value in y if value < 0])
    return same


def written_back(X, y):
    out, keep = np.zeros_like(X), y > 0
    out[keep] = X[keep] * y[keep, None]
    out[y > 0.3, 1] += 1
    out[: keep.sum(), 2] = y[keep]
    return out


#: Their sizes depend on data.
RAGGED = [
    lambda X, y: (y[y > 0], X[y > 0] * y[y > 0][:, None], X[X > 0], X[:, X.sum(0) > 0].sum(1), y[y > 0][1:]),
    lambda X, y: (np.nonzero(X > 0), np.where(y > 0)[0], np.argwhere(X > 0.5), np.extract(y > 0, y), np.flatnonzero(y)),
    lambda X, y: (np.unique(np.round(X), True, True, True), np.unique_counts(y > 0), np.bincount(y > 0)),
    lambda X, y: (y[: np.sum(y > 0)], y[np.sum(y > 0) - 4 :], X[np.sum(y > 0.5) : np.sum(y > -0.5) : 2]),
    lambda X, y: (np.zeros(np.sum(y > 0) * 2), np.arange(np.sum(y > 0) - 1), np.repeat(y, y > 0), np.delete(y, y > 0)),
    lambda X, y: (np.outer(y[y > 0], y[y < 0]), y[y > 0] + y[y * 2 > 0], y[y > 0].max(initial=-1)),
    lambda X, y: (np.concatenate([y[y > 0], y[y < 0]]), y[y > 0][y[y > 0] < 0.5], np.sort(y[y < 0])[::-1]),
    lambda X, y: np.array([value**2 for value in y if value > 0]),
    lambda X, y: (np.outer(y, y)[np.ix_(y > 0, y < 0)], X - X[y.argmax() : y.argmax() + 1], y - y[y == y.min()]),
    lambda X, y: (
        X[y > -1].shape != X.shape,
        y[y == y.max()].item(),
        np.histogram(y[y > 9], 3),
        np.insert(y[y > 0], 0, 1),
    ),
    clipping,
    thinning,
    trimming,
    filtered_or_not,
    by_group,
    until_small,
    until_settled,
    records,
    until_large,
    peaks,
    below_the_diagonal,
    extended,
    written_back,
]
