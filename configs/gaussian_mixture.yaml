# The posterior of sbibm's gaussian_mixture task, from 10,000 simulations.
data:
  class_path: lgan.data.SbibmDataModule
  init_args:
    task: gaussian_mixture
