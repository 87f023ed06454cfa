# A 5 x 5 grid of Gaussians.
data:
  class_path: lgan.data.MixtureDataModule
  init_args:
    layout: grid
