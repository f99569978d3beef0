import random

import pytest

from boid_jax.text.reader import read_string
from boid_jax.text.sentences import split_sentences
from boid_jax.text.tokenizer import WordTokenizer

CASES = [
    ["Earlier work (see Sec. 4) fails here.", "Eq. (7) shows why, as does Thm. 3 in Ref. [12]."],
    [
        "The bound of Gong et al. (2016) is loose.",
        "It was tightened by Bai et al.",
        "We improve both.",
    ],
    [
        "Let $f(x) = 1. X$ be given.",
        "Then $\\sim$10 steps suffice.",
        "It costs $5 a day.",
        "Or $6.",
    ],
    ["Take a field of order p.", 'We count its K\\"ahler forms.', 'The K\\"ahler case is open.'],
    ["It appeared in Phys. Rev. Lett. 12, 345.", "Nobody read it."],
    ["The rate fell.", "We don't know why.", "The authors' guess is noise."],
    ["all of this is lower case .", "it is tokenised , too ."],
    ["Is it so?", "Yes!", 'She said "Stop. Now."', "He did."],
]


@pytest.mark.parametrize("sentences", CASES)
def test_hard_cases(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_chinese_and_japanese_even_when_wrapped():
    assert split_sentences("雨が降っ\nた。傘はない！你带了吗？") == [
        "雨が降った。",
        "傘はない！",
        "你带了吗？",
    ]


def test_nothing_but_space_is_lost():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(
            rng.choices(
                [*"aB1.?$\"'(\\)。\n\x07é😀", " ", ". ", "We ", "Eq. "], k=rng.randint(0, 40)
            )
        )
        assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


def test_a_bare_string_is_one_paragraph():
    assert read_string("It rained. We left.\nThe bus came.") == [
        "It rained.",
        "We left.",
        "The bus came.",
    ]
    assert read_string("- Peel it\n- Eat it") == ["Peel it", "Eat it"]
    assert read_string("  ") == []


def test_raw_and_tokenised_text_get_the_same_tokens():
    tokenizer = WordTokenizer.learn(["a well-known fact ( it is ) ."], size=100, min_count=1)
    raw, tokenised, empty = tokenizer.encode(
        ["A well-known fact (it is).", "a well-known fact ( it is ) .", ""]
    )
    assert raw == tokenised
    assert empty == [tokenizer.unknown]
