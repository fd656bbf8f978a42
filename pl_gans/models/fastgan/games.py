"""The two ways in which FastGAN's generator meets a discriminator.

Each `play` is one iteration on augmented real images, and returns their logits.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.losses import chamfer_distance, hinge, hinge_discriminator, wasserstein_generator
from pl_gans.models.fastgan import networks

if TYPE_CHECKING:
    from pl_gans.models.fastgan.module import FastGANModule

MARGIN_JITTER = 0.2


class DecoderGame:
    """The paper's: a self-supervised discriminator that sees two sizes and decodes real images."""

    def __init__(self, module: FastGANModule, size: tuple[int, int], lpips: bool) -> None:
        self.module, self.lpips = module, lpips
        self.small_size = networks.size_at(size, networks.small_side(size))

    def play(self, batch: Batch, real: Tensor, generator_turn: bool) -> Tensor:
        module, discriminator = self.module, self.module.discriminator
        real_small, labels = self._shrink(real), module.labels_of(batch)
        with module.updating("discriminator") as minimize:
            part = torch.randint(2, (2,), device=real.device)
            real_logits, decoded = discriminator(real, real_small, part, *labels)
            targets = real_small, real_small, self._shrink(networks.quadrant(real, part))
            terms = {
                "adversarial": hinge(real_logits, MARGIN_JITTER),
                "reconstruction": self._reconstruction_loss(decoded, targets),
            }
            # A CPU is faster while the decoders' graph and the generator's never share the memory.
            # Other devices wait for Python, and are faster with one backward pass.
            if real.device.type == "cpu":
                minimize(**terms)
                terms = {}
            with module.thawed("generator"), torch.set_grad_enabled(generator_turn):
                drawn = self._draw(len(real), labels)
                fake, fake_small = (module.augment(images.to(real.dtype)) for images in drawn)
            fake_logits, _ = discriminator(fake.detach(), fake_small.detach(), None, *labels)
            outputs = {"real": batch["image"], "fake": drawn[0].detach()}
            missed = hinge(-fake_logits, MARGIN_JITTER)
            terms["adversarial"] = terms["adversarial"] + missed if terms else missed
            minimize(**terms, **module.extra_losses("discriminator", batch, outputs))
            minimize(**module.penalty(module.global_step, self.score, real, fake, *labels))
        module.track_logits(real_logits, fake_logits)
        if generator_turn:
            with module.updating("generator") as minimize:
                fake_logits, _ = discriminator(fake, fake_small, None, *labels)
                minimize(
                    adversarial=wasserstein_generator(fake_logits),
                    **module.extra_losses("generator", batch, outputs | {"fake": drawn[0]}),
                )
        return real_logits

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        return self.module.discriminator(images, self._shrink(images), None, *labels)[0].mean(1)

    def _draw(self, count: int, labels: list[Tensor]) -> tuple[Tensor, Tensor]:
        generator, latents = self.module.generator, self.module.task.random_latents(count)
        if "generator" not in self.module.own_networks:
            return generator(latents, *labels, with_small=True)
        return (images := generator(latents, *labels)), self._shrink(images)

    def _shrink(self, images: Tensor) -> Tensor:
        return F.interpolate(images, self.small_size)

    def _reconstruction_loss(self, decoded: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        if not self.lpips:
            return torch.stack(list(map(F.mse_loss, decoded, targets))).sum()
        # The paper sums LPIPS over the batch, however that is split into micro-batches.
        pair = torch.cat(list(decoded)), torch.cat(list(targets))
        distances = self.module.pretrained["lpips"](*pair)
        return distances.float().mean() * len(targets) * self.module.batch_size


class HingeGame:
    """A plain hinge loss, on images or on the `projection` of a frozen backbone's maps of them."""

    def __init__(self, module: FastGANModule, projection: torch.nn.Module | None) -> None:
        self.module, self.projection = module, projection

    def play(self, batch: Batch, real: Tensor, generator_turn: bool) -> Tensor:
        module, discriminator = self.module, self.module.discriminator
        labels = module.labels_of(batch)
        with torch.set_grad_enabled(generator_turn):
            drawn = module.generator(module.task.random_latents(len(real)), *labels).to(real.dtype)
            # These do not depend on the discriminator, so they serve both updates.
            features = self._features(fake := module.augment(drawn))
        outputs = {"real": batch["image"], "fake": drawn.detach()}
        with module.updating("discriminator") as minimize:
            real_logits = discriminator(real_features := self._features(real), *labels)
            detached = [part.detach() for part in features] if self.projection else fake.detach()
            fake_logits = discriminator(detached, *labels)
            minimize(
                adversarial=hinge_discriminator(real_logits, fake_logits),
                **module.extra_losses("discriminator", batch, outputs),
            )
            minimize(**module.penalty(module.global_step, self.score, real, fake, *labels))
        module.track_logits(real_logits, fake_logits)
        if generator_turn:
            with module.updating("generator") as minimize:
                minimize(
                    adversarial=wasserstein_generator(discriminator(features, *labels)),
                    **self._patch_loss(features, real_features),
                    **module.extra_losses("generator", batch, outputs | {"fake": drawn}),
                )
        return real_logits

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        logits = self.module.discriminator(self._features(images), *labels)
        return logits.reshape(len(images), -1).mean(1)

    def _patch_loss(self, fake: Any, real: Any) -> dict[str, Tensor]:
        if not (weight := self.module.patch_weight):
            return {}
        # The two coarsest maps tell parts of things apart, where finer ones hold only textures.
        distances = list(map(chamfer_distance, fake[-2:], real[-2:]))
        return {"patches": torch.stack(distances).mean() * weight}

    def _features(self, images: Tensor) -> Any:
        if not self.projection:
            return images
        return self.projection(self.module.pretrained_network("backbone")(images))
