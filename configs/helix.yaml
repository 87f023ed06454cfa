# Two turns of a helix in 3-D.
data:
  class_path: lgan.data.HelixDataModule
