"""The constants of the default strategy that were fitted to data.

`benchmarks/fit_constants.py` fits those that need no labels. The others come from a few trials by hand.

Other numbers in the fit are sizes and rules of thumb, each named beside its reason.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    half_claim: float = 0.55
    """The claim, as a share of a typical seed image's, at which an image is as likely off target as on, at least."""
    sharpness: float = 5.0
    """The odds of being on target grow with this power of the claim."""
    sparseness: float = 1.0
    """Rarity falls with this power of the seed set's share of the neighbourhood of the seed image that it is like."""
    isolation: float = 1.5
    """Rarity grows with this power of that seed image's distance from the third-nearest other."""
    distinctness: float = 0.9
    """Rarity grows with this power of how far the nearest seed image stands out from the tenth."""
    coherence: float = 2.0
    """Rarity grows with this power of how well an image's neighbours agree with each other."""
    head_start: float = 0.5
    """The cover that every landmark starts with, as a share of a typical seed image's."""
    saturation: float = 2.5
    """What covering a landmark is worth falls with this power of the cover that it has."""
    picks_per_seed: float = 20.0
    """So many picks that are most like one seed image double its cover."""
    diversity: float = 1.0
    """A gain grows with this power of the distance to the nearest seed image or pick."""

    # With labels or answers
    labelled_half_claim: float = 0.45
    labelled_sharpness: float = 2.5
    """In place of the first two. Labels draw the seed images together, which leaves less claim for the pool."""
    vote_width: float = 0.06
    """A known image's vote for its class falls by a factor of e with each such step in cosine."""
    vote_balance: float = 0.5
    """Its vote is divided by this power of its class's size."""
    class_head_start: float = 3.0
    """Images that every class is counted as having besides its own."""
    class_saturation: float = 1.0
    """What an image of a class is worth falls with this power of the class's size."""
    unlabelled_signs: float = 0.5
    """The power that the signs of rarity and the landmarks' cover keep, once class sizes are known."""
    surprise: float = 1.5
    """A gain grows with this power of how far today's classifier misses the image's likely class."""
    answer_width: float = 0.25
    """An answer's bearing on whether an image is on target falls by a factor of e with each such step in cosine."""
    answer_noise: float = 0.5
    """How little one answer says about the images around it."""


CONSTANTS = Constants()
