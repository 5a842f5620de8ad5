"""Black and white images of one convex shape or of several that together are not, after Larochelle et al."""

import numpy as np

SIDE = 12
_PIXELS = (np.argwhere(np.ones((SIDE, SIDE))) + 0.5) / SIDE
_SIDES = 6
_LEAST_DENT = 0.15  # of the white area: a smaller one is lost in so few pixels


def _normals(angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def _polygons(count: int, size: float, rng: np.random.Generator) -> np.ndarray:
    """Intersections of half-planes, as (count, pixels)."""
    normals = _normals(2 * np.pi * (np.arange(_SIDES) + 1.5 * rng.random((count, _SIDES))) / _SIDES)
    centres = rng.uniform(0.2, 0.8, (count, 2, 1))
    reach = size * rng.uniform(0.3, 1, (count, _SIDES, 1))
    return (normals @ _PIXELS.T <= normals @ centres + reach).all(axis=1)


def dents(images: np.ndarray) -> np.ndarray:
    """For each image, how many black pixels lie within the hull of the white ones."""
    inside = np.ones_like(images)
    for heights in _normals(np.linspace(0, 2 * np.pi, 48, endpoint=False)) @ _PIXELS.T:
        inside &= heights <= np.where(images, heights, -np.inf).max(axis=1, keepdims=True) + 1e-9
    return (inside & ~images).sum(axis=1)


def convex_shapes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Images (count, pixels) and whether each is convex. They come in pairs of one area, so it is no clue."""
    rng = np.random.default_rng(0)
    convex = _polygons(2 * count, 0.45, rng)
    unions = _polygons(6 * count, 0.28, rng).reshape(3, 2 * count, -1).any(axis=0)
    unions = unions[dents(unions) >= _LEAST_DENT * unions.sum(axis=1)]
    by_area: dict[int, list] = {}
    for image in convex:
        by_area.setdefault(image.sum(), []).append(image)
    pairs = [(by_area[image.sum()].pop(), image) for image in unions if by_area.get(image.sum())]
    images = np.concatenate(pairs)[:count]
    return images.astype(np.float32), np.arange(len(images)) % 2 == 0
