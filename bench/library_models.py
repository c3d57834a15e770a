"""Real architectures, built by their own libraries with random weights, and exported to ONNX by PyTorch.

Those of EXAMPLES take `small`: the same layers, but fewer and narrower, for the tests.
"""

import logging
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

Module: Any = torch.nn.Module


class Example(NamedTuple):
    """A module that returns one tensor, with inputs for it."""

    module: Any
    inputs: dict[str, Any]
    open_axes: Mapping[str, tuple[int, ...]]  # those of each input that may vary

    def export(self, path: Path, dynamo: bool = False, open_sizes: bool = False) -> Path:
        """`dynamo` chooses PyTorch's default exporter, which is slower than the one that traces."""
        axes = {
            name: {axis: f"{name}_{axis}" for axis in self.open_axes.get(name, ()) if open_sizes}
            for name in self.inputs
        }
        options: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 17}
        if dynamo:
            shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes.values())
            options = {"dynamic_shapes": (shapes,), "verbose": False, "external_data": False}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            arguments, names = tuple(self.inputs.values()), list(self.inputs)
            torch.onnx.export(self.module, arguments, path, input_names=names, dynamo=dynamo, **options)
        return path


class _Calling(Module):  # type: ignore[misc]
    def __init__(self, network: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.network, *inputs)


def example(network: Any, call: Callable[..., Any], open_axes: Mapping[str, tuple[int, ...]], **inputs: Any) -> Example:
    """`call` takes the network and the inputs. An input may be given as a shape.

    The libraries' own starting weights are tiny or zero, which would hide most layers from a comparison. These keep the
    activations near 1.
    """
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weights in network.named_parameters():
            if weights.ndim > 1 and weights[0].numel() > 1:
                weights.normal_(0, 1 / math.sqrt(weights[0].numel()))
            elif "bias" in name:
                weights.normal_(0, 0.1)
            else:
                weights.uniform_(0.7, 1.3)
    tensors = {name: torch.randn(value) if isinstance(value, tuple) else value for name, value in inputs.items()}
    return Example(_Calling(network, call).eval(), tensors, open_axes)


def segformer(small: bool) -> Example:
    """SegFormer-B0 for ADE20K's 150 classes."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    less = {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [16, 32], "decoder_hidden_size": 32}
    config = SegformerConfig(num_labels=5, **less) if small else SegformerConfig(num_labels=150)
    shape = (1, 3, 64, 64) if small else (1, 3, 512, 512)
    return example(SegformerForSemanticSegmentation(config), lambda net, x: net(x).logits, {"x": (2, 3)}, x=shape)


def depth_anything(small: bool) -> Example:
    """Depth Anything with the small DINOv2, on a picture of another shape than its position table."""
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    width, heads, layers = (32, 2, 4) if small else (384, 6, 12)
    backbone = Dinov2Config(
        hidden_size=width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        image_size=518,
        out_indices=[layers * quarter // 4 for quarter in (1, 2, 3, 4)],
        reshape_hidden_states=False,
    )
    less = {"neck_hidden_sizes": [8, 8, 8, 8], "fusion_hidden_size": 8, "head_hidden_size": 8} if small else {}
    network = DepthAnythingForDepthEstimation(
        DepthAnythingConfig(backbone_config=backbone, reassemble_hidden_size=width, **less)
    )
    shape = (1, 3, 56, 84) if small else (1, 3, 392, 518)
    return example(network, lambda net, x: net(x).predicted_depth, {"x": (2, 3)}, x=shape)


def vae_decoder(small: bool, side: int = 32) -> Example:
    """The decoder of Stable Diffusion's autoencoder. Its picture's side is 8 times the latent's."""
    from diffusers import AutoencoderKL

    widths = (16, 16) if small else (128, 256, 512, 512)
    network = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        block_out_channels=widths,
        layers_per_block=1 if small else 2,
        norm_num_groups=4 if small else 32,
    )
    shape = (1, 4, 8, 8) if small else (1, 4, side, side)
    return example(network, lambda net, latent: net.decode(latent).sample, {"latent": (2, 3)}, latent=shape)


def diffusion_unet(small: bool) -> Example:
    """A text-conditioned U-Net with Stable Diffusion's blocks, at 40% of its widths."""
    from diffusers import UNet2DConditionModel

    widths, text = ((16, 16), (1, 7, 24)) if small else ((128, 256, 512, 512), (1, 77, 768))
    network = UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D",) * (len(widths) - 1) + ("DownBlock2D",),
        up_block_types=("UpBlock2D",) + ("CrossAttnUpBlock2D",) * (len(widths) - 1),
        block_out_channels=widths,
        layers_per_block=1 if small else 2,
        norm_num_groups=4 if small else 32,
        cross_attention_dim=text[-1],
        attention_head_dim=2 if small else 8,
    )
    inputs = {"latent": (1, 4, 8, 8) if small else (1, 4, 64, 64), "step": torch.tensor([481]), "text": text}
    return example(network, lambda net, *given: net(*given).sample, {"latent": (2, 3), "text": (1,)}, **inputs)


def encodec_decoder(small: bool) -> Example:
    """EnCodec at 24 kHz, from eight codebooks' codes to sound: four seconds, or a few frames."""
    from transformers import EncodecConfig, EncodecModel

    less = {"num_filters": 4, "hidden_size": 16, "codebook_dim": 16, "upsampling_ratios": [5, 2]}
    network = EncodecModel(EncodecConfig(sampling_rate=750, **less) if small else EncodecConfig())
    torch.manual_seed(0)
    for layer in network.quantizer.layers:
        layer.codebook.embed.normal_(0, 0.4)
    codes = torch.randint(1024, (2, 1, 12) if small else (8, 1, 300))
    return example(network, lambda net, codes: net.decoder(net.quantizer.decode(codes)), {"codes": (2,)}, codes=codes)


def dynunet(small: bool) -> Example:
    """MONAI's nnU-Net for volumes."""
    from monai.networks.nets import DynUNet

    levels, filters = (3, [4, 8, 8]) if small else (5, None)
    strides = [1] + [2] * (levels - 1)
    network = DynUNet(3, 1, 3, [3] * levels, strides, strides[1:], filters=filters)
    shape = (1, 1, 8, 12, 16) if small else (1, 1, 64, 64, 64)
    return example(network, lambda net, x: net(x), {"x": (2, 3, 4)}, x=shape)


def _warped(picture: Any, flow: Any) -> Any:
    _, _, height, width = picture.shape
    across = torch.linspace(-1, 1, width, device=flow.device).view(1, 1, width) + flow[:, 0] / ((width - 1) / 2)
    down = torch.linspace(-1, 1, height, device=flow.device).view(1, height, 1) + flow[:, 1] / ((height - 1) / 2)
    grid = torch.stack([across, down], 3).to(picture.dtype)
    return functional.grid_sample(picture, grid, padding_mode="border", align_corners=True)


def rife_block(small: bool) -> Example:
    """One block of RIFE, which has no library. It refines the flows between two frames, warps both and blends them."""
    nn, (width, depth) = torch.nn, (16, 2) if small else (90, 8)

    def convolution(inputs: int, outputs: int, stride: int = 1) -> Any:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.PReLU(outputs))

    down = nn.Sequential(convolution(16, width // 2, 2), convolution(width // 2, width, 2))
    body = nn.Sequential(*(convolution(width, width) for _ in range(depth)))

    def interpolate(net: Any, first: Any, second: Any, flow: Any) -> Any:
        x = net[0](torch.cat([first, second, _warped(first, flow[:, :2]), _warped(second, flow[:, 2:]), flow], 1))
        x = functional.interpolate(net[2](net[1](x) + x), scale_factor=2.0, mode="bilinear")
        flow, mask = flow + 2 * x[:, :4], torch.sigmoid(x[:, 4:])
        return _warped(first, flow[:, :2]) * mask + _warped(second, flow[:, 2:]) * (1 - mask)

    size = (24, 32) if small else (256, 448)
    inputs = {"first": (1, 3, *size), "second": (1, 3, *size), "flow": (1, 4, *size)}
    network = nn.ModuleList([down, body, nn.ConvTranspose2d(width, 5, 4, 2, 1)])
    return example(network, interpolate, dict.fromkeys(inputs, (2, 3)), **inputs)


def taesd_decoder() -> Example:
    """The decoder of the tiny autoencoder that previews Stable Diffusion's pictures."""
    from diffusers import AutoencoderTiny

    return example(AutoencoderTiny(), lambda net, latent: net.decode(latent).sample, {}, latent=(1, 4, 64, 64))


def attention_unet() -> Example:
    from monai.networks.nets import AttentionUnet

    return example(AttentionUnet(2, 3, 2, (32, 64, 128, 256), (2, 2, 2)), Module.__call__, {}, x=(1, 3, 512, 512))


def segresnet() -> Example:
    from monai.networks.nets import SegResNet

    return example(SegResNet(2, 16, 3, 4), Module.__call__, {}, x=(1, 3, 512, 512))


EXAMPLES: dict[str, Callable[[bool], Example]] = {
    build.__name__: build
    for build in (segformer, depth_anything, vae_decoder, diffusion_unet, encodec_decoder, dynunet, rife_block)
}
# Each makes a picture of 512 × 512. No CPU kernel may be fitted to any but the first, and no GPU kernel to TAESD.
LARGE_EXAMPLES: dict[str, Callable[[], Example]] = {
    "vae_decoder_512": partial(vae_decoder, False, side=64),
    **{f"{build.__name__}_512": build for build in (taesd_decoder, attention_unet, segresnet)},
}
