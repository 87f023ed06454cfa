# The posterior of sbibm's gaussian_linear task, from 10,000 simulations.
data:
  class_path: lgan.data.SbibmDataModule
  init_args:
    task: gaussian_linear
