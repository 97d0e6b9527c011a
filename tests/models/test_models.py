import pytest
import torch

from lightning_tpauc.models import ResNet20, build_model


def test_resnet20_has_twenty_layers_and_shortcuts_without_parameters():
    layers = [part for part in ResNet20().modules() if isinstance(part, torch.nn.Conv2d | torch.nn.Linear)]
    assert len(layers) == 20
    assert (
        sum(map(torch.numel, ResNet20().parameters())) == 269_722 - 9 * 65
    )  # the ten-class network, less nine outputs


@pytest.mark.parametrize(
    "backbone",
    [
        "linear",
        "mlp",
        "resnet20",
        "timm/test_vit",
        "torchvision/resnet18",
        "torchvision/squeezenet1_1",
        "torchvision/googlenet",
    ],
)
def test_every_network_gives_one_logit_for_small_grey_images(backbone):
    logits = build_model(backbone, (1, 8, 8))(torch.rand(2, 1, 8, 8))
    assert logits.shape == (2, 1)
    assert logits.requires_grad


@pytest.mark.parametrize(
    ("backbone", "side", "black"),
    [
        ("timm/test_vit", 160, [-1, -1, -1]),
        ("torchvision/resnet18", 224, [-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225]),
    ],
)
def test_a_backbone_gets_the_size_and_normalisation_that_it_needs(backbone, side, black):
    model = build_model(backbone, (3, 32, 32))
    model.network = torch.nn.Identity()
    expected = torch.tensor(black).float()[:, None, None].expand(1, 3, side, side)
    torch.testing.assert_close(model(torch.zeros(1, 3, 32, 32)), expected)


@pytest.mark.parametrize(
    ("backbone", "shape", "message"),
    [
        ("resnet18", (3, 8, 8), "'timm/NAME'"),
        ("timm/resnet-18", (3, 8, 8), "Similar names.*resnet18"),
        ("torchvision/resnet19", (3, 8, 8), "no model 'resnet19'"),
        ("resnet20", (6,), "takes images"),
    ],
)
def test_bad_choices_are_named(backbone, shape, message):
    with pytest.raises(ValueError, match=message):
        build_model(backbone, shape)


@pytest.mark.parametrize("name", ["vit_h_14", "vit_b_32"])
def test_a_transformer_without_weights_takes_the_size_that_it_is_given(name):
    with torch.device("meta"):
        assert build_model(f"torchvision/{name}", (3, 8, 8))(torch.zeros(2, 3, 8, 8)).shape == (2, 1)


def test_the_tabular_networks_dropout_drops_its_share_and_keeps_the_mean():
    dropout = next(
        layer for layer in build_model("tabular", (3,), dropout=0.25).modules() if "Dropout" in type(layer).__name__
    )
    outputs = dropout(torch.ones(8, 50_001))
    assert (outputs == 0).float().mean(1).tolist() == pytest.approx([0.25] * 8, abs=0.01)
    assert outputs.mean() == pytest.approx(1, abs=0.01) and dropout.eval()(outputs) is outputs


def test_the_tabular_networks_shortcuts_give_what_its_libraries_would():
    network = build_model("tabular", (4,), input_kinds=[0, 0, 0, 1]).eval()
    for parameter in network.parameters():
        parameter.data.normal_(std=0.2)
    numbers = torch.cat([2 * torch.randn(200, 3), network.edges[:, None].expand(-1, 3)])
    embedded = network.numbers(numbers).flatten(1)
    assert network._embedded_numbers(numbers).allclose(embedded, atol=1e-3)
    features = torch.cat([embedded, torch.ones(len(numbers), 1)], 1)
    assert network._hidden(features).allclose(network.body(features[:, None].expand(-1, 4, -1)), atol=1e-4)
    rows = torch.cat([numbers, features[:, -1:]], 1)[:20]
    assert torch.cat([network(row[None]) for row in rows]).allclose(network(rows), atol=1e-4)
