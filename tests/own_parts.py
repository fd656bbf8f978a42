"""Networks and classes as a user would write them, in a module that the command can import."""

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn

import pl_gans
from pl_gans.tasks import Sampler
from pl_gans.transforms import to_uint8


class Painter(nn.Module):
    """From images to images, `scale` times as large. Any further arguments are added in."""

    def __init__(self, inputs=3, outputs=3, scale=1):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(inputs, outputs * scale**2, 3, padding=1), nn.PixelShuffle(scale)
        )

    def forward(self, images, condition=0):
        shift = (
            condition.mean(1)[:, None, None, None] if torch.is_tensor(condition) else condition / 9
        )
        return (self.layers(images) + shift).tanh()


class Dreamer(nn.Module):
    """From one or more vectors to 32 px images."""

    def __init__(self, size=8):
        super().__init__()
        self.layer = nn.Linear(size, 3 * 32 * 32)

    def forward(self, *vectors):
        return self.layer(torch.cat(vectors, 1)).view(-1, 3, 32, 32).tanh()


class Critic(nn.Module):
    def __init__(self, channels=3, labels=0):
        super().__init__()
        self.layer, self.labels = nn.Conv2d(channels, 1 + labels, 4, 4), labels

    def forward(self, images, sentences=None):
        maps = self.layer(images)
        return (maps[:, :1], maps[:, 1:].mean((2, 3))) if self.labels else maps


class EdgePix2Pix(pl_gans.Pix2PixModule):
    def __init__(self, edge_weight: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()
        self.edge_weight = edge_weight

    def extra_losses(self, optimizer, batch, outputs):
        if optimizer != "generator":
            return {}
        return {
            "edge": self.edge_weight * F.l1_loss(outputs["fake"].diff(), batch["target"].diff())
        }


class TinyGAN(pl_gans.GANModule):
    family = "tiny"

    def __init__(self, latent_size: int = 8, seed: int | None = None):
        super().__init__(seed=seed)
        self.save_hyperparameters()
        with self.initializing():
            self.generator, self.critic = Dreamer(latent_size), Critic()
        self.averaged_generator = self.add_average(self.generator)
        self.add_optimizer("critic", self.critic, lr=1e-3)
        self.add_optimizer("generator", self.generator, lr=1e-3)
        self.task = Sampler(self.averaged_generator, latent_size, (3, 32, 32))

    def train_batch(self, batch):
        fake = self.generator(self.task.random_latents(len(batch["image"])))
        with self.updating("critic") as minimize:
            minimize(adversarial=(self.critic(fake.detach()) - self.critic(batch["image"])).mean())
        with self.updating("generator") as minimize:
            minimize(adversarial=-self.critic(fake).mean())


class Ordinary(L.LightningModule):
    """It knows nothing of pl_gans, has two optimizers, and samples carelessly."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.critic = nn.Sequential(Dreamer(), nn.BatchNorm2d(3)), Critic()

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.1) for part in (self.generator, self.critic)]

    def training_step(self, batch):
        self.zero_grad()
        fake = self.generator(torch.randn(len(batch["image"]), 8))
        self.manual_backward((self.critic(fake) - self.critic(batch["image"])).mean().square())
        for optimizer in self.optimizers():
            optimizer.step()

    def sample(self, count, seed):
        torch.manual_seed(seed)
        return to_uint8(self.generator(torch.randn(count, 8)))
