import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from monai.metrics import compute_dice, compute_iou
from torch.nn import functional

from fedward.core.messages import pool
from fedward.site.scoring import score_records
from fedward.tasks import get_task
from fedward.tasks.polyp.caranet import AxisAttention
from fedward.tasks.polyp.loss import pixel_weights, structure_loss
from fedward.tasks.polyp.metrics import score_image, summarize_scores
from helpers import read_data, save_image, tiny_job

TASK = get_task("polyp")


def test_caranet_has_the_published_size():
    with torch.device("meta"):
        model = TASK.build_model(tiny_job(model="caranet", backbone=None))
    assert sum(parameter.numel() for parameter in model.parameters()) == 44_593_560


@pytest.mark.parametrize(
    ("model", "backbone", "sides"),
    [("caranet", "test_resnet", [8, 2, 4, 8]), ("convnext", "test_convnext", [16]), ("unet", None, [64])],
)
def test_every_parameter_takes_part_in_the_loss(model, backbone, sides):
    network = TASK.build_model(tiny_job(model=model, backbone=backbone))
    outputs = network(torch.randn(2, 3, 64, 64))
    structure_loss(outputs, torch.ones(2, 1, 64, 64)).backward()
    assert [output.shape for output in outputs] == [(2, 1, side, side) for side in sides]
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("axis", [2, 3])
def test_attention_runs_along_its_own_axis(axis):
    attention, maps = AxisAttention(axis), torch.randn(2, 32, 5, 7)
    assert torch.equal(attention(maps), maps)
    attention.gain.data.fill_(1)
    query, key, value = attention.query(maps), attention.key(maps), attention.value(maps)
    scores, mixing = ("bciw,bcjw->bij", "bij,bcjw->bciw") if axis == 2 else ("bchi,bchj->bij", "bij,bchj->bchi")
    expected = maps + torch.einsum(mixing, torch.einsum(scores, query, key).sigmoid(), value)
    torch.testing.assert_close(attention(maps), expected)


def test_the_loss_is_weighted_bce_plus_weighted_iou():
    torch.manual_seed(0)
    masks = torch.zeros(2, 1, 40, 56)
    masks[0, :, 5:30, 10:25] = 1
    logits = torch.randn_like(masks)
    weights = 1 + 5 * (functional.avg_pool2d(masks, 31, stride=1, padding=15) - masks).abs()
    torch.testing.assert_close(pixel_weights(masks), weights)
    expected = 0
    for weight, mask, p in zip(weights, masks, logits.sigmoid(), strict=True):
        entropy = -(weight * (mask * p.log() + (1 - mask) * (1 - p).log())).sum() / weight.sum()
        overlap, union = (weight * p * mask).sum(), (weight * (p + mask - p * mask)).sum()
        expected += (entropy + 1 - (overlap + 1) / (union + 1)) / 2
    torch.testing.assert_close(structure_loss([logits, logits], masks), 2 * expected)


@given(arrays(bool, st.tuples(st.just(2), st.integers(1, 4), st.just(5), st.just(6))))
def test_dice_and_iou_are_monais_means_over_images(pairs):
    metrics = summarize_scores(pool(score_image(*pair) for pair in zip(*pairs, strict=True)))
    predicted, truth = torch.from_numpy(pairs[:, :, None].copy())
    assert metrics["dice"] == pytest.approx(compute_dice(predicted, truth, ignore_empty=False).mean().item())
    assert metrics["iou"] == pytest.approx(compute_iou(predicted.float(), truth.float(), ignore_empty=False).mean())


def test_scores_are_at_the_masks_own_size_and_predictions_are_not_stretched(tmp_path):
    speck = np.zeros((300, 400), np.uint8)
    speck[7, 7] = 255
    for name, mask in (("speck", speck), ("clear", speck * 0)):
        save_image(tmp_path / "images" / f"{name}.png", mask)
        save_image(tmp_path / "masks" / f"{name}.png", mask)
    records, model = read_data("polyp", tmp_path, image_size=32).records, TASK.build_model(tiny_job())
    for bias, small, empty in ((-50, 0, 1), (50, 2 / 120_001, 0)):
        model.head.bias.data.fill_(bias)
        metrics = summarize_scores(score_records(records, tiny_job(), model, None))
        assert (metrics["dice_small"], metrics["dice_empty"], metrics["dice_large"]) == (small, empty, None)


@pytest.mark.parametrize("every_scale", [False, True])
def test_batches_come_at_each_scale_with_masks_turned_like_their_images(every_scale, tmp_path):
    corner = np.zeros((96, 96), np.uint8)
    corner[:48, :24] = 255
    for index in range(24):
        for folder in ("images", "masks"):
            save_image(tmp_path / folder / f"{index}.png", corner)
    job = tiny_job(image_size=352, scales=[0.75, 1, 1.25], every_scale=every_scale, batch_size=2)
    feed = TASK.feed(read_data("polyp", tmp_path, image_size=352).records, job, torch.nn.Linear(1, 1))
    batches = [batch for (batch,) in feed.epoch(np.random.default_rng(0))]
    assert len(batches) == feed.steps == (36 if every_scale else 12)
    assert {batch.inputs.shape[-1] for batch in batches} == {256, 352, 448}
    for images, masks, _ in batches:
        torch.testing.assert_close(images[:, :1] * 0.229 + 0.485, masks, atol=1e-4, rtol=0)
    poses = {
        tuple(mask.flatten().round().tolist()) for b in batches for mask in functional.adaptive_avg_pool2d(b[1], 4)
    }
    assert len(poses) == 8
