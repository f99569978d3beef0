import pytest

from boid_jax.data.arrays import Split
from boid_jax.data.markers import is_english
from boid_jax.text.tokenizer import WordTokenizer

ENGLISH = ["The tide went out.", "Crabs came out of the sand."] * 5 + [
    " ".join(map(str, range(100)))
]
GERMAN = ["Die Flut ging zurück.", "Krebse kamen aus dem Sand.", " ".join(map(str, range(100)))]


@pytest.mark.parametrize(
    ("name", "language", "sentences", "expected"),
    [
        ("prose/wiki", "en", ENGLISH, True),
        ("en", "de", ENGLISH, True),
        ("de", "en", GERMAN, False),
        ("tales", "de", GERMAN, False),
        ("tales", "en", GERMAN, False),
    ],
)
def test_only_english_corpora_get_markers(name, language, sentences, expected):
    tokenizer = WordTokenizer.learn(ENGLISH + GERMAN, 200, 1)
    assert (
        is_english(name, language, Split.of([tokenizer.encode(sentences)]), tokenizer) == expected
    )
