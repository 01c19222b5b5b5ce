"""What the releases of Keras do differently with masks. An import follows the model's release."""

from typing import NamedTuple


class Release(NamedTuple):
    major: int
    minor: int = 0
    patch: int = 0

    @property
    def merges_see_masks(self) -> bool:
        return not (3, 0) <= self < (3, 4)

    @property
    def softmax_adds_mask(self) -> bool:
        """A masked score is lowered, not replaced, so it has a gradient in a row that is all masked."""
        return self < (3, 13)

    @property
    def attention_takes_masks_away(self) -> bool:
        """MultiHeadAttention removes the masks from its arguments, so that later layers do not see them."""
        return self >= (3, 8)

    @property
    def softmax_zeroes_masked(self) -> bool:
        return self >= (3, 10)

    @property
    def attention_zeroes_masked(self) -> bool:
        return self >= (3, 16)

    @property
    def sequence_layers_keep_masks(self) -> bool:
        """In one release, no mask comes out of a recurrent layer or a TimeDistributed."""
        return self != (3, 16, 0)
