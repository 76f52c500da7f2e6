import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

from latentgen.images import families
from latentgen.workdir.splits import Rows, place
from tests.pictures import burst, picture


def rows_of(images, saved_as=0, first_key=0):
    pixels = np.stack(images).reshape(len(images), *images[0].shape[:2], -1)
    keys = [np.random.default_rng(number).bytes(16) for number in range(first_key, first_key + len(images))]
    prints = np.stack(np.broadcast_arrays([hash(image.tobytes()) for image in pixels], saved_as), 1)
    return Rows(keys, families.thumbnails(pixels), prints, np.zeros(len(keys), bool))


def placed(images, saved_as=0, distinct=False):
    return place(rows_of(images, saved_as), None, distinct=distinct)


def resaved(image, quality):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def test_resaved_images_are_copies_and_mirrored_ones_are_relatives(clothes):
    originals = list(clothes[:100])
    found = placed(
        originals + [resaved(x, 80) for x in originals] + [x[:, ::-1] for x in originals],
        [0] * 100 + [1] * 100 + [0] * 100,
    )
    pictures, family, split = (
        column.reshape(3, 100) for column in (found.picture, found.family, found.split)
    )
    assert (pictures[0] == pictures[1]).all()
    assert len(set(found.picture)) >= 198  # A few clothes are their own mirror image.
    assert (family == family[0]).all()
    assert (split == split[0]).all()


def test_many_copies_of_one_picture_are_one(clothes):
    copies = [resaved(clothes[0], quality) for quality in range(100, 70, -1)] + [clothes[1]] * 50
    found = placed(copies + list(clothes[2:100]), [*range(30), *[0] * 148])
    assert [len(set(found.picture[part])) for part in (slice(30), slice(30, 80), slice(None))] == [1, 1, 100]


def test_different_pictures_are_kept_and_seldom_related(clothes):
    found = placed(list(clothes[:4000]), np.arange(4000))
    assert len(set(found.picture)) >= 3998
    assert len(set(found.family)) > 3900


@pytest.mark.parametrize("kind", ["scratches", "masks", "objects"])
@pytest.mark.parametrize("saved_as", [0, np.arange(120) % 2])
def test_images_that_differ_slightly_are_distinct(kind, saved_as):
    images = [picture(0) // 4 + 100 for _ in range(120)]
    for image, place_number in zip(images, np.random.default_rng(0).permutation(32 * 24), strict=False):
        row, column = divmod(place_number, 24)
        image[row, column : column + 4 + place_number % 5] += 20 if kind == "scratches" else 90
    found = placed(
        [(picture(i) > 128).astype(np.uint8) for i in range(120)] if kind == "masks" else images, saved_as
    )
    assert len(set(found.picture)) >= (120 if np.ndim(saved_as) == 0 else 114)
    assert len(set(found.family)) > 80


@pytest.mark.parametrize(("subjects", "frames", "turn"), [(40, 5, 0), (10, 20, 0), (100, 2, 0), (40, 3, 8)])
def test_a_burst_is_one_family_in_one_split(subjects, frames, turn):
    found = placed(images := [frame for i in range(subjects) for frame in burst(i, frames, turn)])
    family, split = (column.reshape(subjects, frames) for column in (found.family, found.split))
    assert (family == family[:, :1]).all()
    assert (split == split[:, :1]).all()
    assert len(set(found.family)) == subjects
    assert len(set(placed(images, distinct=True).family)) == len(set(found.picture)) == len(images)


def test_later_frames_join_their_burst_and_move_nothing():
    bursts = [burst(i, 3) for i in range(60)]
    first = rows_of([frames[0] for frames in bursts])
    before = place(first, None, distinct=False)
    later = rows_of([frames[k] for k in (1, 2) for frames in bursts], first_key=60)
    after = place(Rows.join([first, later]), before, distinct=False)
    assert (after.split.reshape(3, 60) == before.split).all()


def test_a_set_that_is_searched_in_parts_loses_few_near_copies(monkeypatch):
    monkeypatch.setattr(families, "_WHOLE", 300)
    monkeypatch.setattr(families, "_PART", 300)
    assert 400 <= len(set(placed([frame for i in range(400) for frame in burst(i, 3)]).family)) < 460


@pytest.mark.parametrize(
    ("size", "copies", "wanted"), [(32, 5, 200), (32, 1, 1000), (2, 1, 1000), (32, 100, 1000)]
)
def test_latents_form_families_only_in_small_tight_groups(size, copies, wanted):
    latents = torch.randn(1000 // copies, size).repeat_interleave(copies, 0) + 0.05 * torch.randn(1000, size)
    rows = Rows.known_by([np.random.default_rng(number).bytes(16) for number in range(1000)])
    assert len(set(place(rows, None, distinct=False, latents=latents).family)) == pytest.approx(wanted, abs=3)


def test_the_drifting_frames_of_a_clip_are_one_family():
    scenes = [Image.fromarray(picture(seed, (96, 96))) for seed in range(40)]
    frames = [np.asarray(s.resize((32, 32), box=(x, 16, x + 64, 80))) for s in scenes for x in range(30)]
    family = placed(frames).family.reshape(40, 30)
    assert (family == family[:, :1]).all()
    assert len(set(family[:, 0])) == 40


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_groups_are_the_connected_components(pairs):
    pairs = np.array(pairs, int).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (30, 30))
    assert (families.groups(30, pairs) == sparse.csgraph.connected_components(graph, directed=False)[1]).all()
