import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from PIL import Image

from curate.errors import InputError
from curate.training import augment, crops


def noise(rng, width, height):
    return Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))


def test_colour_matches_torchvision_image_by_image():
    rng = np.random.default_rng(0)
    augmentation = crops.Augmentation(jitter=(0.8, 0.8, 0.8, 0.2), solarise_p=0.3)
    images = torch.from_numpy(rng.integers(0, 6, (40, 3, 112, 112)) / 5).float()  # many ties between channels
    draws = torch.from_numpy(rng.random((40, crops.DRAWS))).float()
    actual = augment.colour(images.clone(), augmentation, draws)
    for image, row, got in zip(images, draws.tolist(), actual, strict=True):
        whether, *rest = row[crops.JITTER]
        if whether < 0.8:
            for kind in np.argsort(rest[4:]):
                change = (TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue)[kind]
                image = change(image, (kind != 3) + (2 * rest[kind] - 1) * augmentation.jitter[kind])
        if row[crops.GREY] < 0.2:
            image = TF.rgb_to_grayscale(image, 3)
        whether, strength = row[crops.BLUR]
        if whether < 0.5:
            image = TF.gaussian_blur(image, [7, 7], (0.1 + 1.9 * strength) / 2)
        if row[crops.SOLARISE] < 0.3:
            image = TF.solarize(image, 0.5)
        torch.testing.assert_close(got, image, atol=2e-3, rtol=0)


@pytest.mark.parametrize("recipe", augment.RECIPES)
def test_views_depend_on_their_own_generator_alone(recipe):
    rng = np.random.default_rng(1)
    images = [noise(rng, *size) for size in [(50, 40), (1, 1), (900, 3), (64, 64)]]
    together = augment.make_views(images, [np.random.default_rng(i) for i in range(4)], recipe, 40, 3)
    assert together.shape == (3, 4, 3, 40, 40) and together.min() >= 0 and together.max() <= 1
    assert not torch.equal(together[0, 0], together[1, 0])
    for i, image in enumerate(images):
        alone = augment.make_views([image], [np.random.default_rng(i)], recipe, 40, 2)
        torch.testing.assert_close(alone[:, 0], together[:2, i])


def test_crop_boxes_keep_to_their_ranges():
    rng = np.random.default_rng(2)
    boxes = np.array([crops.crop_box(400, 300, (0.2, 0.6), rng.random(22)) for _ in range(500)])
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    assert boxes.min() == 0 and boxes[:, 2].max() <= 400 and boxes[:, 3].max() <= 300
    np.testing.assert_allclose(np.percentile(width * height / 120_000, [0, 50, 100]), [0.2, 0.4, 0.6], atol=0.02)
    np.testing.assert_allclose(np.percentile(width / height, [0, 50, 100]), [3 / 4, 1, 4 / 3], atol=0.03)


def test_an_unknown_recipe_is_refused():
    with pytest.raises(InputError, match="moco2"):
        augment.recipe_views("moco", 32)
