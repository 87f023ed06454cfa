# Eight Gaussians on a circle.
data:
  class_path: lgan.data.MixtureDataModule
  init_args:
    layout: ring
