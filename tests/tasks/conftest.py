import numpy as np
import pytest


@pytest.fixture
def sentences():
    """Makes distinct lines of lower-case words."""

    def make(count, seed=0):
        generator = np.random.default_rng(seed)
        words = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "and", "then"]
        return [" ".join(generator.choice(words, 12)) for _ in range(count)]

    return make


@pytest.fixture
def pictures():
    """Makes images (count, 32, 32, 3), their labels, and both as the bytes of CIFAR-10's binary layout."""

    def make(count, seed=0):
        generator = np.random.default_rng(seed)
        images = generator.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        labels = generator.integers(10, size=count, dtype=np.uint8)
        records = (
            bytes([label]) + b"".join(image[..., c].tobytes() for c in range(3))
            for image, label in zip(images, labels, strict=True)
        )
        return images, labels, b"".join(records)

    return make
