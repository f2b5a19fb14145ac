import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from groundglass.images import Picture
from groundglass.images.drawn import CONTENT_FREE_KINDS, SPARSE_KINDS, draw
from groundglass.images.perturbations import Strengths, perturb
from tests.drawing import photograph, shapes

PICTURE = Picture(photograph("china.jpg").resize((320, 214)))
RANDOM = {"noise", "mask", "shot_noise", "elastic", "perspective"}


def pixels(picture, strengths):
    return {name: variant.tobytes() for name, variant in perturb(picture, strengths).items()}


def test_thirteen_variants_differ_but_keep_the_content():
    variants = perturb(PICTURE, Strengths())
    assert len({PICTURE.pixels.tobytes(), *(variant.tobytes() for variant in variants.values())}) == 14
    small = [np.asarray(image.resize((6, 4))).ravel() for image in (PICTURE.pixels, *variants.values())]
    assert np.corrcoef(small)[0].min() > 0.85


def test_variants_depend_on_the_seed_alone():
    first = pixels(PICTURE, Strengths())
    assert pixels(Picture(PICTURE.pixels.copy()), Strengths()) == first
    reseeded = pixels(PICTURE, Strengths(seed=1))
    assert {name for name in first if first[name] != reseeded[name]} - {"lighting", "translation"} == RANDOM


@settings(max_examples=30)
@given(st.sampled_from([1, 2, 3, 40, 3000]), st.integers(1, 20), st.booleans())
@example(3000, 1, False)
def test_any_size_gives_usable_variants(long, short, portrait):
    for variant in perturb(Picture(shapes(0, (short, long) if portrait else (long, short))), Strengths()).values():
        assert variant.mode == "RGB"
        assert 1 <= min(variant.size) <= max(variant.size) <= 640


@pytest.mark.parametrize("kind", CONTENT_FREE_KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_content_free_image_is_a_plane_plus_noise(kind, seed):
    coarse = np.asarray(draw(kind, np.random.default_rng(seed)).convert("L").resize((6, 6), 4), float)
    assert max(np.abs(np.diff(coarse, 2, axis)).max() for axis in (0, 1)) < 25


@given(st.sampled_from(SPARSE_KINDS), st.integers(0, 1000))
def test_sparse_image_has_an_edge(kind, seed):
    assert np.abs(np.diff(np.asarray(draw(kind, np.random.default_rng(seed)), int), axis=1)).max() > 20
