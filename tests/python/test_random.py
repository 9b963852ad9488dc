"""ONNX's random ops, by their distributions."""

import numpy as np
import pytest
from harness import DRIVERS, Graph, f32, load

COUNT = 20000
# Each op's inputs and attributes, and the mean and deviation of what it draws.
OPS = {
    "RandomNormal": ([], {"shape": [COUNT], "mean": 2.0, "scale": 3.0}, 2, 3),
    "RandomNormalLike": ([np.ones(COUNT, f32)], {}, 0, 1),
    "RandomUniform": ([], {"shape": [COUNT], "low": -1.0, "high": 5.0}, 2, 3**0.5),
    "RandomUniformLike": ([np.ones(COUNT, f32)], {}, 0.5, 12**-0.5),
    "Bernoulli": ([np.full(COUNT, 0.2, f32)], {}, 0.2, 0.4),
    "Multinomial": ([np.log(f32([[1, 1e-30, 4]]))], {"sample_size": COUNT}, 1.6, 0.8),
    "Dropout": ([np.ones(COUNT, f32), f32(0.2), True], {}, 1, 0.5),
}


@pytest.mark.parametrize("op", OPS)
def test_distribution(op, driver):
    inputs, attributes, mean, deviation = OPS[op]
    g = Graph()
    given = [g.input(x) for x in inputs]
    model = load(g.model(*(getattr(g, op)(*given, **attributes) for _ in range(2))), driver)
    draws = np.stack([x.ravel() for _ in range(2) for x in model.run(g.feeds).values()]).astype(float)
    error = 7 / COUNT**0.5
    np.testing.assert_allclose(draws.mean(1), mean, atol=error * deviation, rtol=0)
    np.testing.assert_allclose(draws.std(1), deviation, rtol=error)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=error, rtol=0)


def test_only_a_seed_repeats_from_load_to_load():
    g = Graph()
    graph = g.model(g.RandomNormal(shape=[8], seed=1.0), g.RandomNormal(shape=[8]))
    first, second = (list(load(graph, DRIVERS[0]).run({}).values()) for _ in range(2))
    assert [np.array_equal(a, b) for a, b in zip(first, second, strict=True)] == [True, False]
