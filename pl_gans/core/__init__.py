"""`GANModule` and the mechanics of an update."""
