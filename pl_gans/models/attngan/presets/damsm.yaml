# The text and image encoders that AttnGAN starts from.
model:
  class_path: pl_gans.DAMSMModule
  init_args:
    image_size: 299
data:
  class_path: pl_gans.CaptionedImageDataModule
  init_args:
    batch_size: 48
    image_size: 299
trainer:
  max_epochs: 200
grid:
  class_path: pl_gans.callbacks.SampleGrid
  init_args:
    count: 8
