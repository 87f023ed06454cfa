# Four Gaussians in the plane.
data:
  class_path: lgan.data.MixtureDataModule
  init_args:
    layout: four
