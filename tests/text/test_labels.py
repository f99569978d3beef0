import json

import pytest

from tests.text.support import A, B, paragraphs, read, read_one

SERIES = [
    *([form.format(value) for value in values]
      for form in ("{}.", "{})", "({})", "[{}]", "{}:")
      for values in ("123", "ABC", "abc", "CAB", "PQR", ["i", "ii", "iii"], ["II", "III", "IV"])),
    ["S1:", "S2:", "S3:"], ["Sentence 1:", "Sentence 2:", "Sentence 3:"], ["1 -", "2 -", "3 -"],
    ["Step 1.", "Step 2.", "Step 3."], ["（1）", "（2）", "（3）"], ["①", "②", "③"],
    ["•"] * 3, ["●"] * 3, ["➢"] * 3, ["\uf0b7"] * 3,
]  # fmt: skip
ON_THEIR_LINES = [["-"] * 3, ["*"] * 3, ["–"] * 3, ["- [ ]"] * 3, ["1."] * 3]


@pytest.mark.parametrize("labels", SERIES + ON_THEIR_LINES, ids=" ".join)
def test_labels_never_reach_the_model(labels):
    items = [f"{label} {text}" for label, text in zip(labels, A, strict=True)]
    texts = ["\n".join(items), "\n".join(f"  {item}" for item in items)]
    if labels not in ON_THEIR_LINES[-1:]:
        texts += ["\n\n".join(items), "\n".join(map("{}\t{}".format, labels, A))]
    if labels in SERIES:
        texts.append(" ".join(items))
    for text in texts:
        assert read_one(text) == A, text
        for content in (text, json.dumps({"text": text}), json.dumps(items)):
            assert [(p.sentences, p.labels) for p in paragraphs(content)] == [(A, labels)], content


@pytest.mark.parametrize(
    "sentences",
    [
        ["J. Smith came.", "K. Lee left."],
        ["A. B. Smith came.", "He left."],
        ["See Fig. 1.", "Compare Fig. 2.", "Ignore Fig. 3.", "That is all."],
        ["We need (i) flour and (ii) eggs.", "Then we bake."],
        ["1.5 million came.", "2.5 million left."],
        ["2 eggs go in.", "3 cups follow.", "4 hours pass."],
        ["Go.", "Step 2 Ends here.", "Stop."],
        ["2 Danes came.", "3 Swedes left.", "1 Finn stayed."],
        ["1.2 Tonnes came.", "1.3 Tonnes left.", "1.1 Tonnes stayed."],
        ["A. niger spread.", "B. cereus died.", "C. albicans grew."],
        ["P. putida spread.", "Q. robur died.", "R. Moss saw it."],
        ["N. Reed dug.", "M. Moss sowed.", "O. Fern reaped."],
        ["A fox came.", "I ran."],
        ["[1] shows that it holds.", "It fails elsewhere."],
        ["-5 is cold.", "-9 is colder."],
    ],
)
def test_what_only_looks_like_a_label_stays(sentences):
    for text in (" ".join(sentences), "\n".join(sentences)):
        assert " ".join(read_one(text)) == " ".join(sentences)
    assert read("\n".join(sentences)) == read(json.dumps(sentences)) == [sentences]


def test_a_label_among_others_may_stand_before_lower_case():
    assert (
        read_one("A. The shock grew.\nB. von Mises saw it.\nC. We left.")[1] == "von Mises saw it."
    )


@pytest.mark.parametrize("name", ["x.txt", "x.md"])
def test_an_initial_after_a_bullet_is_text(name):
    sentences = ["E. coli grew.", "2 Dishes dried.", "K. Lee saw it."]
    (found,) = paragraphs("".join(f"- {text}\n" for text in sentences), name)
    assert (found.sentences, found.labels) == (sentences, ["-"] * 3)


def test_an_item_is_kept_as_it_was_written():
    items = ["- A. The kiln cooled.", "- B.\tIt cracked.", "- C.The end came."]
    (found,) = paragraphs("\n".join(items))
    assert (found.written, found.labels) == (items, ["A.", "B.", "C."])


def test_the_hollow_bullet_that_word_pastes():
    assert read("\n".join(f"o\t{text}" for text in A)) == [A]


def test_an_item_is_ordered_whole():
    assert read_one("A. Wait. Then go. B. Take vitamin C. C. Rest.") == [
        "Wait. Then go.",
        "Take vitamin C.",
        "Rest.",
    ]
    assert read_one("(a) heat it (b) stir it (c) serve") == ["heat it", "stir it", "serve"]


def test_a_question_may_fix_its_ends_with_labels_of_another_kind():
    labels, sentences = ["S1:", "P:", "Q:", "R:", "S6:"], A + B
    for gap in (" ", "\n"):
        (found,) = paragraphs(gap.join(map("{} {}".format, labels, sentences)))
        assert (found.sentences, found.labels) == (sentences, labels)


@pytest.mark.parametrize("lead", ["Put these in order:", "Question 4"])
def test_text_before_a_list(lead):
    items = list(map("{}) {}".format, "ABC", A))
    assert read("\n".join([lead, *items])) == read(lead + "\n\n" + " ".join(items)) == [[lead], A]
    assert read_one("\n".join([lead, *items])) == [lead, *A]


def test_a_list_inside_prose():
    (found,) = paragraphs(f"We claim two things. (1) {B[0]} (2) {B[1]} That is all.")
    assert found.sentences == ["We claim two things.", *B, "That is all."]
    assert found.labels == ["", "(1)", "(2)", ""]
