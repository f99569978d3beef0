"""A cross-encoder with a linear head, which tunes a backbone on pairs of sentences."""

import enum
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from boid_jax.models.backbones.cross_encoder import PackedRow
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.encoders.frozen import Backbone
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs

_ENDS = 4  # the entries of `PairLabels.ends`
_END_LOSS = 0.25  # the weight of their loss
_PAIRS_PER_ROW = 3  # the usual number, which makes a row's loss about that of one pair


class Relation(enum.IntEnum):
    """The classes of a pair (a, b), which say where b stands relative to a."""

    NEXT = 0
    SECOND_NEXT = 1
    FURTHER_ON = 2
    PREVIOUS = 3
    SECOND_PREVIOUS = 4
    FURTHER_BACK = 5
    LATER_PARAGRAPH = 6
    EARLIER_PARAGRAPH = 7
    OTHER_DOCUMENT = 8
    A_SCRAMBLED = 9
    B_SCRAMBLED = 10
    BOTH_SCRAMBLED = 11
    REPEATED = 12


_A_FIRST = (Relation.NEXT, Relation.SECOND_NEXT, Relation.FURTHER_ON, Relation.LATER_PARAGRAPH)
_B_FIRST = (
    Relation.PREVIOUS,
    Relation.SECOND_PREVIOUS,
    Relation.FURTHER_BACK,
    Relation.EARLIER_PARAGRAPH,
)


class PairLabels(NamedTuple):
    """The targets of some pairs, as probabilities, or the head's logits for them.

    Attributes:
        relations: One entry for each `Relation`. Targets are all 0 for padding.
        ends: Whether a opens its paragraph, a closes it, b opens it, and b closes it. A target
            of -1 is unknown.
    """

    relations: Float[ArrayLike, "*pairs classes"]
    ends: Float[ArrayLike, "*pairs 4"]


class TrainableBackbone(Backbone):
    """The backbone of the frozen encoder, under the same paths, but free to train."""

    fixed = False


class PairClassifier(BertEncoder):
    """Trains on packed pairs. To order a paragraph, it gives the odds of each pair's order."""

    gives = ("pairs", "before")
    needs = ("pretrained", "no_stop")
    costs_by_token = True

    def setup(self) -> None:
        """Create the backbone, and a head that starts at zero."""
        self.backbone = TrainableBackbone(self.spec)
        self.head = nn.Dense(len(Relation) + _ENDS, kernel_init=nn.initializers.zeros)

    def classify(self, features: Float[Array, "*pairs features"]) -> PairLabels:
        """Return the logits of pairs, given the backbone's features for them."""
        logits = self.head(self.backbone.normalise(features))
        return PairLabels(logits[..., : len(Relation)], logits[..., len(Relation) :])

    def own_loss(self, row: PackedRow, targets: PairLabels) -> Float[Array, ""]:
        """Return the cross-entropy of the sentence pairs that are packed in one row.

        It has two terms: for where the two sentences stand relative to each other, and for whether
        each opens or closes its paragraph. A negative target for the latter means unknown.
        """
        logits = self.classify(self.backbone.pair_features(row))
        relation_loss = -(targets.relations * nn.log_softmax(logits.relations)).sum()
        end_losses = nn.softplus(logits.ends) - targets.ends * logits.ends  # binary cross-entropy
        is_known = jnp.asarray(targets.ends) >= 0
        end_loss = end_losses.sum(where=is_known)
        return (relation_loss + _END_LOSS * end_loss) / _PAIRS_PER_ROW

    def __call__(
        self, tokens: Tokens | TokensWithPairs, perturbation: Array | float = 0.0
    ) -> Encoded:
        """Return the logit that a comes before b, for each pair (a, b) whose features are given."""
        if self.is_initializing():
            self.backbone.embed(tokens.ids)  # This creates the backbone's weights.
            tokens = self.backbone.with_dummy_pair(tokens)
        assert isinstance(tokens, TokensWithPairs)
        logits = jnp.asarray(self.classify(tokens.features).relations)
        # Each order's logit pools the classes that imply that order.
        a_first = jax.nn.logsumexp(logits[:, _A_FIRST], 1)
        b_first = jax.nn.logsumexp(logits[:, _B_FIRST], 1)

        count = len(tokens.sizes)
        a, b = tokens.pairs.T
        before = jnp.zeros((count, count)).at[a, b].set(a_first - b_first)
        known = jnp.zeros((count, count), bool).at[a, b].set(a != b)  # (0, 0) is padding.
        blank = jnp.zeros((count, self.spec.hidden_size))  # This encoder makes no sentence vectors.
        mask = tokens.sizes > 0
        return Encoded(blank, blank, mask, before=before - before.T, pairs=known | known.T)
