import io

import numpy as np
from PIL import Image

from latentgen.images.twins import Pictures, find_twins, thumbnails


def twins_of(images):
    return find_twins(thumbnails(np.stack(images)[..., None]), len(images))


def resaved(image, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def test_resaved_and_mirrored_copies_point_at_their_original(clothes):
    originals = list(clothes[:100])
    twin, mirrored = twins_of(
        originals + [resaved(x, 80) for x in originals] + [x[:, ::-1] for x in originals]
    )
    assert twin.tolist() == list(range(100)) * 3
    assert not mirrored[:200].any()
    assert mirrored[200:].mean() > 0.9


def test_many_copies_of_one_picture_form_one_group(clothes):
    twin, _ = twins_of([resaved(clothes[0], quality) for quality in range(100, 70, -1)] + [clothes[1]] * 50)
    assert twin.tolist() == [0] * 30 + [30] * 50


def test_different_pictures_are_not_twins(clothes):
    twin, _ = twins_of(list(clothes[:4000]))
    assert (twin != np.arange(4000)).sum() <= 2


def test_a_small_object_on_a_fixed_background_makes_a_new_picture():
    frames = [np.tile(np.linspace(0, 255, 64).astype(np.uint8), (64, 1)) for _ in range(6)]
    for index, frame in enumerate(frames):
        frame[10 * index : 10 * index + 4, 4:8] = 255
    assert twins_of(frames)[0].tolist() == list(range(6))


def test_twins_are_found_across_many_blocks(clothes):
    pictures, keys = Pictures(), [index.to_bytes(16) for index in range(400)]
    for start in range(0, 300, 20):
        pictures.place(keys[start : start + 20], thumbnails(clothes[start : start + 20, :, :, None]))
    copies = np.stack([resaved(image[:, ::-1], 85) for image in clothes[:300:3]])
    groups, mirrored = pictures.place(keys[300:], thumbnails(copies[..., None]))
    assert groups == keys[:300:3]
    assert mirrored.mean() > 0.9
