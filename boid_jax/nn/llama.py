"""A causal language model of the Llama family, which reads many texts that share beginnings."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_LOGIT_ROWS = 256  # tokens whose logits are held at once
_ROOT = -1  # the parent of the nodes that are a text's first token


class PrefixTree(NamedTuple):
    """Texts as paths through a tree, whose nodes are their distinct beginnings.

    Attributes:
        tokens: Each node's last token.
        paths: The node at each position of each text, padded with any nodes.
        places: Where each node first occurs in the flattened `paths`: `text * length + position`.
    """

    tokens: Int[Array | np.ndarray, " nodes"]
    paths: Int[Array | np.ndarray, "texts length"]
    places: Int[Array | np.ndarray, " nodes"]

    @classmethod
    def of(cls, texts: Sequence[Sequence[int]], shape: tuple[int, int]) -> "PrefixTree":
        """Build the tree of some texts' tokens, with one node for each distinct beginning.

        `shape` is the (texts, length) to which `paths` is padded, and must be large enough.
        """
        paths = np.zeros(shape, np.int32)
        nodes: dict[tuple[int, int], int] = {}  # each node's number, by (parent node, token)
        for row, text in enumerate(texts):
            node = _ROOT
            for position, token in enumerate(text):
                node = nodes.setdefault((node, token), len(nodes))
                paths[row, position] = node
        tokens = np.array([token for _, token in nodes], np.int32)
        _, first_occurrences = np.unique(paths, return_index=True)  # of node 0, node 1 and so on
        return cls(tokens, paths, places=first_occurrences.astype(np.int32))


@dataclasses.dataclass(frozen=True)
class LlamaShape:
    """A model's sizes. Most have their names from the config.json of transformers.

    Attributes:
        vocab_size: The number of tokens.
        hidden_size: The width of the states.
        intermediate_size: The width inside each MLP.
        num_hidden_layers: The number of layers.
        num_attention_heads: The number of heads.
        num_key_value_heads: The number of groups of heads that share their keys and values.
        rms_norm_eps: What each normalisation adds to the mean square.
        tie_word_embeddings: Whether the embeddings also make the logits.
        frequencies: The rotary embedding's angles for one position; half as many as a head's size.
        biased: The matrices, such as "q_proj", that have a bias, as in Qwen2.
        head_norms: Whether each head's queries and keys are normalised, as in Qwen3.
    """

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    tie_word_embeddings: bool
    frequencies: tuple[float, ...]
    biased: tuple[str, ...] = ()
    head_norms: bool = False


def _product(x: Float[Array, "n k"], matrix: Float[Array, "m k"]) -> Float[Array, "n m"]:
    """Return `x @ matrix.T`, multiplied in the matrix's precision and added up in float32."""
    # With `matrix.T`, XLA on a CPU would widen bfloat16 to float32 in every call.
    return jnp.inner(x.astype(matrix.dtype), matrix, preferred_element_type=jnp.float32)


class LlamaLayer(nn.Module):
    """Causal attention and a gated MLP. A token that many texts share is projected only once."""

    shape: LlamaShape

    @nn.compact
    def __call__(self, x: Float[Array, "nodes d"], tree: PrefixTree) -> Float[Array, "nodes d"]:
        """Return the next layer's state for each node of the tree, which stands for one token."""
        shape = self.shape
        head_size = 2 * len(shape.frequencies)

        def norm(name: str, x: Array) -> Array:
            return nn.RMSNorm(shape.rms_norm_eps, name=name)(x)

        def linear(name: str, x: Array, size: int) -> Array:
            kernel = self.param(name, nn.initializers.normal(), (size, x.shape[-1]))
            if name not in shape.biased:
                return _product(x, kernel)
            return _product(x, kernel) + self.param(f"{name}_bias", nn.initializers.zeros, size)

        def heads(name: str, x: Array, count: int) -> Float[Array, "nodes heads size"]:
            return linear(name, x, count * head_size).reshape(len(x), count, head_size)

        y = norm("input_layernorm", x)
        queries = heads("q_proj", y, shape.num_attention_heads)
        keys = heads("k_proj", y, shape.num_key_value_heads)
        values = heads("v_proj", y, shape.num_key_value_heads)
        if shape.head_norms:
            queries, keys = norm("q_norm", queries), norm("k_norm", keys)
        # A node's place is `text * length + position`, its flat index into the grid of paths.
        positions = tree.places % tree.paths.shape[1]
        angles = jnp.outer(positions, jnp.array(shape.frequencies))
        attended = _attend(_rotate(queries, angles), _rotate(keys, angles), values, tree)
        x = x + linear("o_proj", attended.reshape(len(x), -1), shape.hidden_size)

        y = norm("post_attention_layernorm", x)
        gate = linear("gate_proj", y, shape.intermediate_size)
        up = linear("up_proj", y, shape.intermediate_size)
        return x + linear("down_proj", nn.silu(gate) * up, shape.hidden_size)


def _rotate(
    x: Float[Array, "nodes heads size"], angles: Float[Array, "nodes half"]
) -> Float[Array, "nodes heads size"]:
    """Apply the rotary position embedding, which pairs a head's first half with its second."""
    first, second = jnp.split(x, 2, -1)
    cos = jnp.cos(angles)[:, None]
    sin = jnp.sin(angles)[:, None]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _attend(
    queries: Float[Array, "nodes heads size"],
    keys: Float[Array, "nodes groups size"],
    values: Float[Array, "nodes groups size"],
    tree: PrefixTree,
) -> Float[Array, "nodes heads size"]:
    """Return causal attention, in which each node of the tree sees itself and its ancestors.

    Attending along each text's path costs far less than masking all pairs of nodes.
    """
    _, head_count, size = queries.shape
    heads_per_group = head_count // keys.shape[1]
    causal = jnp.tri(tree.paths.shape[1], dtype=bool)

    def one_head(head: Int[Array, ""]) -> Float[Array, "nodes size"]:
        group = head // heads_per_group
        # `tree.paths` has the node at each (text, position), so these are [text, position, size].
        q, k, v = queries[tree.paths, head], keys[tree.paths, group], values[tree.paths, group]
        weights = nn.softmax(jnp.where(causal, q @ k.mT / size**0.5, -jnp.inf))
        along_paths = (weights @ v).reshape(-1, size)  # a row for each (text, position)
        # A node has the same result on every path through it. `tree.places` has its first row.
        return along_paths[tree.places]

    return jax.lax.map(one_head, jnp.arange(head_count)).swapaxes(0, 1)


class Llama(nn.Module):
    """Llama, Qwen2 or Qwen3. Its products have the precision of its weights.

    Attributes:
        shape: Its sizes.

    Examples:
        >>> shape = LlamaShape(9, 8, 16, 2, 2, 1, 1e-6, True, frequencies=(1.0, 0.01))
        >>> tree = PrefixTree.of([[0, 5, 6], [0, 5, 7]], shape=(2, 3))
        >>> Llama(shape).init_with_output(jax.random.key(0), tree)[0].shape
        (4, 9)
    """

    shape: LlamaShape

    def setup(self) -> None:
        """Name the weights as transformers does."""
        shape = self.shape
        normal = nn.initializers.normal()
        self.embeddings = self.param("embed_tokens", normal, (shape.vocab_size, shape.hidden_size))
        self.layers = [LlamaLayer(shape) for _ in range(shape.num_hidden_layers)]
        self.norm = nn.RMSNorm(shape.rms_norm_eps)
        if shape.tie_word_embeddings:
            self.head = self.embeddings
        else:
            self.head = self.param("lm_head", normal, self.embeddings.shape)

    def __call__(self, tree: PrefixTree) -> Float[Array, "nodes vocabulary"]:
        """Return the logits of the token after each node."""
        states = self.embed(tree.tokens)
        for layer in self.layers:
            states = layer(states, tree)
        return _product(self.norm(states), self.head)

    def embed(self, tokens: Int[Array | np.ndarray, " nodes"]) -> Float[Array, "nodes d"]:
        """Return the first layer's inputs."""
        return jnp.asarray(self.embeddings)[tokens].astype(jnp.float32)

    def log_probs(
        self, states: Float[Array, "nodes d"], tree: PrefixTree, targets: Int[Array, "texts length"]
    ) -> Float[Array, "texts length"]:
        """Return each target's log probability after its node, from the last layer's states.

        The target at each (text, position) follows the node that `tree.paths` has there.
        """
        states = self.norm(states)
        head = self.head

        def log_normaliser(state: Float[Array, " d"]) -> Float[Array, ""]:
            return nn.logsumexp(_product(state[None], head))

        # The logits of the whole vocabulary are held for only a few nodes at a time.
        log_normalisers = jax.lax.map(log_normaliser, states, batch_size=_LOGIT_ROWS)
        target_logits = (states[tree.paths] * head[targets]).sum(-1)
        return target_logits - log_normalisers[tree.paths]
