"""What three other projects call each of StyleGAN2's tensors. All store the same values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from pl_gans.models.stylegan2.networks import Discriminator, Generator, Mapping

Named = Iterator[tuple[str, Tensor]]


class Layout(NamedTuple):
    """Templates of keys. A layer's own parts follow its name.

    Attributes:
        constant: The key by which a generator's layout is recognised.
        mapping: Takes the layer's `index` from 0 or its `number` from 1.
        first_convolution: At 4 px.
        convolution: Takes the `side` and the `place` in its block, or the `index` among all.
        first_to_image: At 4 px.
        to_image: Takes the `side`, or the `index` among all.
        noise: Takes the `layer`'s name, or its `slot`.
        parts: The kernel, the affine layer, the bias, and the noise's strength.
    """

    constant: str
    mapping: str
    first_convolution: str
    convolution: str
    first_to_image: str
    to_image: str
    noise: str
    parts: tuple[str, str, str, str]

    def convolution_at(self, slot: int) -> str:
        """The name of the convolution that reads this slot."""
        template = self.convolution if slot else self.first_convolution
        return template.format(side=4 << (slot + 1) // 2, place=(slot - 1) % 2, index=slot - 1)

    def to_image_at(self, level: int) -> str:
        """The name of the output layer at 4 x 2^`level` px."""
        template = self.to_image if level else self.first_to_image
        return template.format(side=4 << level, index=level - 1)

    def mapping_at(self, index: int) -> str:
        return self.mapping.format(index=index, number=index + 1)


NVIDIA = Layout(
    constant="synthesis.b4.const",
    mapping="mapping.fc{index}",
    first_convolution="synthesis.b4.conv1",
    convolution="synthesis.b{side}.conv{place}",
    first_to_image="synthesis.b4.torgb",
    to_image="synthesis.b{side}.torgb",
    noise="{layer}.noise_const",
    parts=("weight", "affine", "bias", "noise_strength"),
)
ROSINALITY = Layout(
    constant="input.input",
    mapping="style.{number}",
    first_convolution="conv1",
    convolution="convs.{index}",
    first_to_image="to_rgb1",
    to_image="to_rgbs.{index}",
    noise="noises.noise_{slot}",
    parts=("conv.weight", "conv.modulation", "activate.bias", "noise.weight"),
)
BASICSR = ROSINALITY._replace(
    constant="constant_input.weight",
    mapping="style_mlp.{number}",
    first_convolution="style_conv1",
    convolution="style_convs.{index}",
    noise="noises.noise{slot}",
    parts=("modulated_conv.weight", "modulated_conv.modulation", "activate.bias", "weight"),
)
LAYOUTS = (NVIDIA, ROSINALITY, BASICSR)


def _under(name: str, layer: nn.Module) -> Named:
    return layer.named_parameters(name)


def _mapping_tensors(mapping: Mapping, layout: Layout) -> Named:
    if hasattr(mapping, "embedding"):
        yield from _under("mapping.embed", mapping.embedding)
    for index, layer in enumerate(mapping.layers):
        yield from _under(layout.mapping_at(index), layer)


def generator_tensors(generator: Generator, layout: Layout) -> Named:
    """Views of our tensors under their keys. Their shapes may differ by axes of length 1."""
    kernel, affine, bias, strength = layout.parts
    synthesis: Any = generator.synthesis
    layers, done = synthesis.convolutions, 0
    yield from _mapping_tensors(generator.mapping, layout)
    yield layout.constant, synthesis.constant
    for slot, layer in enumerate(layers):
        name, (side, _) = layout.convolution_at(slot), layer.noise.size
        yield f"{name}.{kernel}", layer.weight.transpose(0, 1) if layer.blur else layer.weight
        yield from _under(f"{name}.{affine}", layer.affine)
        yield f"{name}.{bias}", layer.bias
        yield f"{name}.{strength}", layer.noise.strength
        plane = generator.constant_noise[0, done : (done := done + side**2)]
        yield layout.noise.format(layer=name, slot=slot), plane.view(side, side)
    for level, layer in enumerate(synthesis.to_images):
        name = layout.to_image_at(level)
        yield f"{name}.{kernel}", layer.weight
        yield from _under(f"{name}.{affine}", layer.affine)
        yield f"{name}.bias", layer.bias


def discriminator_tensors(discriminator: Discriminator, layout: Layout) -> Named:
    """Our tensors under their keys."""
    blocks: Any = discriminator.blocks
    if layout is NVIDIA:
        side = 4 << len(blocks)
        yield from _under(f"b{side}.fromrgb", discriminator.from_image)
        for index, block in enumerate(blocks):
            for name, layer in (
                ("conv0", block.first),
                ("conv1", block.second),
                ("skip", block.skip),
            ):
                yield from _under(f"b{side >> index}.{name}", layer) if layer else ()
        yield from _under("b4.conv", discriminator.last_convolution)
        yield from _under("b4.fc", discriminator.hidden)
        yield from _under("b4.out", discriminator.output)
        if hasattr(discriminator, "mapping"):
            yield from _mapping_tensors(discriminator.mapping, layout)
        return

    body = "convs" if layout is ROSINALITY else "conv_body"
    # Each is a sequence of a blur where it halves, the kernel, and an activation with the bias.
    layers = {f"{body}.0": (discriminator.from_image, 0)}
    for number, block in enumerate(blocks, 1):
        layers[f"{body}.{number}.conv1"] = block.first, 0
        layers[f"{body}.{number}.conv2"] = block.second, 1
        layers[f"{body}.{number}.skip"] = block.skip, 1
    layers["final_conv"] = discriminator.last_convolution, 0
    for name, (layer, place) in layers.items():
        yield f"{name}.{place}.weight", layer.weight
        if layer.bias is not None:
            yield f"{name}.{place + 1}.bias", layer.bias
    yield from _under("final_linear.0", discriminator.hidden)
    yield from _under("final_linear.1", discriminator.output)
