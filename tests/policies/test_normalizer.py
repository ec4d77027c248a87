import numpy as np
import pytest
import tensorflow as tf

import tfrl


def fed(*batches, shape=(), **options):
    normalizer = tfrl.RunningNormalizer(shape, **options)
    for batch in batches:
        normalizer.update(batch)
    return normalizer


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("cut", range(5))
def test_any_split_gives_the_same_statistics(offset, cut):
    first, second = np.split(offset + np.arange(1.0, 5), [cut])
    merged = fed(first)
    merged.merge(fed(second))
    for each in (merged, fed(first, second)):
        assert (each.count.numpy(), each.mean.numpy()) == (4, offset + 2.5)
        assert each.variance.numpy() == pytest.approx(1.25, rel=1e-7)
        assert float(each(np.array([offset + 4]))[0]) == pytest.approx(1.5 / 1.25**0.5)


def test_it_agrees_with_numpy_under_xla():
    data, normalizer = np.random.default_rng(0).normal(3, 2, size=(3, 5, 2)).astype("f"), fed(shape=[2])
    update = tf.function(normalizer.update, jit_compile=True)
    for batch in [*data, data[0] * np.nan]:
        update(tf.constant(batch))
    expected = (data - data.mean((0, 1))) / data.std((0, 1))
    np.testing.assert_allclose(normalizer(data), expected, atol=1e-5)


def test_clipping_and_centring():
    values = np.float32([-50, -10, 10, 50])
    assert fed([-1, 1])(values).numpy().tolist() == [-10, -10, 10, 10]
    assert fed([-1, 1], clip=None)(values).numpy().tolist() == values.tolist()
    assert fed([3, 7], center=False)(np.float32([5])).numpy().tolist() == [2.5]


def test_calls_and_bad_batches_change_nothing():
    normalizer = fed([1, 3])
    normalizer(np.float32([100]), training=True)
    with pytest.raises(tfrl.NonFiniteError):
        normalizer.update([1, np.inf])
    with pytest.raises(ValueError, match="shape"):
        normalizer.update([[1, 2]])
    assert [each.numpy() for each in (normalizer.count, normalizer.mean, normalizer.variance)] == [2, 2, 1]
