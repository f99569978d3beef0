"""The samples are model-written."""

import numpy as np
import pytest

from boid_jax.store.saved import load_model, locate
from boid_jax.text.readability import Readability

FOREIGN = [
    "Am Morgen fuhr Anna mit dem Zug nach Hamburg. Dort besuchte sie ihre kranke Schwester.",
    "Por la mañana María compró pan en el mercado. Después preparó el desayuno para sus hijos.",
    "Le matin, Paul a pris le train pour Lyon. Il y a retrouvé sa sœur devant la gare.",
    "Утром Анна поехала в город. Там она навестила сестру.",
    "早上她坐火车去了城里。她在那里看望了姐姐。",
]
ENGLISH = [
    "Preheat oven. Whisk eggs, sugar, vanilla. Sift flour. Bake until golden.",
    "Zoë Müller flew to São Paulo. There she met Björn and François.",
    r"Let $\mathfrak{g}$ be a semisimple Lie superalgebra. We classify its endomorphisms.",
]


@pytest.mark.parametrize("fast", [False, True])
def test_other_languages_are_unreadable_and_odd_english_is_not(fast):
    tokenizer = load_model(locate(None, fast)).tokenizer
    judge = Readability(tokenizer).is_poor
    found = [t for t in FOREIGN + ENGLISH if judge([t], list(map(np.array, tokenizer.encode([t]))))]
    assert found == FOREIGN
