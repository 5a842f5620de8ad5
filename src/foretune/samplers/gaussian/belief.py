"""What the Gaussian process expects of an objective before it has seen a trial."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Belief:
    opening: float  # the share of each range that the first trials span
    bowl: float  # how much the loss is expected to rise towards the edges
    face: float  # the log of the factor that a point's acquisition loses for each face that it lies on
    noise: tuple[float, float]  # the mean and deviation of the log variance
    offset: tuple[float, float]  # the same of the warp's log offset: a low one magnifies small gains
    refines: bool  # whether turns go to a trust region, which only a precise objective rewards


BLACK_BOX = Belief(opening=0.55, bowl=0.2, face=1.0, noise=(-7.0, 3.0), offset=(-3.0, 1.0), refines=True)

# A training run's result is noisy, its best rate lies near the one that diverges, and the best amount of a
# regulariser is often none. Chosen on the development tasks of `benchmarks.guided`.
TRAINING = Belief(opening=0.85, bowl=0.05, face=0.2, noise=(-3.5, 1.5), offset=(-1.0, 1.0), refines=False)
