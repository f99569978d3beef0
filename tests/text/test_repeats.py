"""The loops and the refrains are model-written."""

import pytest

from boid_jax.text.repeats import find_repeats
from boid_jax.text.sentences import split_sentences

LOOPS = [
    "The kit makes baking easy. It makes baking easy for you. It also makes baking very easy for "
    "you. It truly makes baking easy.",
    "The new tax will reduce traffic. The tax will cut traffic. Traffic will be reduced by the new "
    "tax. The new tax is going to lower traffic.",
    "The hotel is close to the beach. The hotel is very close to the beach. It is really close to "
    "the beach. The beach is close to the hotel.",
    "Sleep is important for health. Sleep is very important for your health. Good sleep is "
    "important for health. Sleep is really important for good health.",
    "I love this phone. I really love this phone. I love this phone so much. I just love it.",
    "We drove north. The road was long and dusty. It was a long, dusty road. The road was dusty "
    "and very long. At dusk we stopped.",
    "The team won the final. The team won the final on Sunday. On Sunday the team won the final "
    "match. The final was won by the team.",
    "The food was great. The food was really great. The food was very great. It was great food.",
    "Our tool speeds up your work. It speeds up your work daily. It speeds up your work a lot each "
    "week. It really speeds up all your work.",
    "Ann fed the hens. Bob shut the gate. " * 3,
    "Ann fed the hens. Bob shut the gate. It rained. Ann fed the hens.",
]
DELIBERATE = [
    "We will dig in the spring. We will dig in the rain. We will dig in the dark. We will rest.",
    "Lift the left arm. Lift the right arm. Lift the left leg. Lift the right leg.",
    "Add 2 ml to tube B. Add 2 ml to tube C. Add 2 ml to tube A. Add 4 ml to tube A.",
    "Pour into flask B and stir. Pour into flask C and stir. Pour into flask A and stir.",
    "Turn the main valve on. Turn the main valve off. Turn the spare valve on.",
    "I need clean water. You need clean water. We need clean water. They need clean water.",
    "The dog chased the cat. The cat chased the rat. The rat chased the dog.",
    "The ship left port. And the rain came down. The mast broke. And the rain came down. We rowed "
    "home. And the rain came down.",
    "Here is the barn. Here is the owl in the barn. Here is the rat that fled the owl in the barn.",
    "Rinse the tray (1/3). Rinse the tray (2/3). Rinse the tray (3/3).",
    "Is it far? No. Is it steep? No.",
]


@pytest.mark.parametrize("text", LOOPS)
def test_a_loop_is_found(text):
    first, *others = find_repeats(split_sentences(text))
    assert any(others) and not first


@pytest.mark.parametrize("text", DELIBERATE)
def test_refrains_and_parallel_steps_are_no_loop(text):
    assert not any(find_repeats(split_sentences(text)))
